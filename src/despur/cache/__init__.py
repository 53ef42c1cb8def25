"""The cache folder as a whole: what it holds, what is in use, and its limit."""
