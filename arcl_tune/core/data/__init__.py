"""Dataset readers and splits. NumPy only, so bad data is refused before torch loads."""
