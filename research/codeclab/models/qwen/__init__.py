"""The Qwen3-TTS 12 Hz speech tokenizer."""
