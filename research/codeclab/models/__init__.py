"""A folder per model: its config, its network, and the names of its tensors in checkpoints."""
