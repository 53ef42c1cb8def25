"""Groups of images, inferred from attributes or from blur-flips."""
