"""Near-copies: files that show the same picture."""
