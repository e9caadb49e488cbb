"""Making a corpus of codes that exist already."""
