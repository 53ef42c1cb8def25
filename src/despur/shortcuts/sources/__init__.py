"""Where suspects come from. A source is a function from `Images` to suspects, and knows nothing of the test."""
