"""The despur command."""
