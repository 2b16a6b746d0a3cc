"""The measurements behind `diagnose`: the papers' analyses of a trained model."""
