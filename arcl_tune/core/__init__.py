"""Continual adversarial training and evaluation in plain PyTorch."""
