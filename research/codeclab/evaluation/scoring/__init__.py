"""Running the metrics over the clips, and collecting the scores in one table."""
