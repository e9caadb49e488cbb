"""Files to NumPy and back. Nothing here imports JAX."""
