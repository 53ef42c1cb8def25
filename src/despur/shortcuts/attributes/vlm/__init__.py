"""Core and non-core attributes from a vision-language model."""
