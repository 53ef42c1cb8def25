"""Translators from other projects' interfaces. They hold no training logic."""
