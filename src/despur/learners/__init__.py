"""Ways of tuning CLIP, behind one interface."""
