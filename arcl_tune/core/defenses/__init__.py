"""Defenses: how adversarial examples are made, and the loss that is taken on them."""
