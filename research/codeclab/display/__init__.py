"""What users see: progress bars, pages from templates, and their own text kept as text."""
