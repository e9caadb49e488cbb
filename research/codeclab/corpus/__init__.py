"""Corpora: their format, reading them, and the job that writes them. `api` is the way in."""
