"""Long recordings to clips of one sentence each, with their text, word times and speakers."""
