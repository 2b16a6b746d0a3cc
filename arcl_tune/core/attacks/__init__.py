"""Strong attacks on a trained classifier."""
