"""The forms that a model comes in. Each runs it, finds its last layer, and writes it back."""
