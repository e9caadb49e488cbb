"""The Higgs Audio v2 tokenizer, in the layout of transformers' `HiggsAudioV2TokenizerModel`."""
