"""What a corpus is on disk: its folders, plan, columns, shards, indexes and latent files."""
