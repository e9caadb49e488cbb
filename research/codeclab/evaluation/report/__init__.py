"""An evaluation's result, and its text, tables, plots and page."""
