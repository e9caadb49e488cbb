"""Checkpoint files to named arrays, and named arrays to a module's variables."""
