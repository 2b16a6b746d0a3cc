"""Loading, training, attacking or diagnosing one run."""
