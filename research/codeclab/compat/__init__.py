"""Stand-ins for other programs: Qwen3-TTS's `prepare_data.py`, and the C++ ports' parity check."""
