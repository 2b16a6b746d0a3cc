"""The papers' analyses of a trained model."""
