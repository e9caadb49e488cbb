"""What goes into a run: its settings, the source's listing, and rows decoded ahead of the model."""
