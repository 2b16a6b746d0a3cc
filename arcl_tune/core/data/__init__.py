"""Dataset readers and splits. They need no torch, so bad data is refused before torch loads."""
