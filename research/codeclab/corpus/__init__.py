"""Tokenizing a corpus: plan its shards, run this host's share, resume."""
