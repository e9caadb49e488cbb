"""The small bundled tokenizer."""
