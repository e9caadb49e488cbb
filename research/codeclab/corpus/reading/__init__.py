"""Opening a corpus, its views and splits, and writing a view out again."""
