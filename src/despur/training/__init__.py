"""Losses, learners and the loops that fit them."""
