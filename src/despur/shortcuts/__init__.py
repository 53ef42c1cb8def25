"""Suspects, the one test that grades them, and the groups that follow."""
