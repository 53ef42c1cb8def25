"""Datasets and image files."""
