"""What Ray Tune runs: thin trainables over the core."""
