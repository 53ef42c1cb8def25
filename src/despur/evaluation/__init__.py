"""Accuracy by group, with intervals."""
