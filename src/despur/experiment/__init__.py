"""The stages of a run, joined through one output folder."""
