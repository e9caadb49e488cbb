"""The tokenize job: plan the shards, write each on an executor, and finish the corpus."""
