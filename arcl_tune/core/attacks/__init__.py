"""Adversarial attacks: PGD for training and evaluation, and stronger attacks on trained runs."""
