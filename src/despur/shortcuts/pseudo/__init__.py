"""Pseudo images: pictures of an attribute without the class."""
