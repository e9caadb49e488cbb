"""What a metric is (`base`), the built-in ones by name (`registry`), and a file for each family."""
