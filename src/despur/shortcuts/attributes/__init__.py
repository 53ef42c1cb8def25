"""Naming shortcuts: attribute sources and spurious attribute probing (SAP)."""
