"""Auditing and repairing a model that the user brings."""
