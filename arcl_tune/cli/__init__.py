"""The arcl-tune command."""
