"""Frozen CLIP towers and the feature cache."""
