"""Checks and measures of tokenizers."""
