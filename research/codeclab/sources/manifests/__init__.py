"""Sources that are text files listing audio: JSON, tables, Kaldi's and lhotse's."""
