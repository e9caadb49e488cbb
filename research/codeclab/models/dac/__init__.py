"""The Descript Audio Codec, in the layout of transformers' `DacModel`."""
