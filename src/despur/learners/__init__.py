"""What is trained. Each file here holds one learner, and registers it."""
