"""Adversarial training (Madry et al.)."""

from arcl_tune.core.defenses.base import Defense


class AdversarialTraining(Defense):
    """The loss CE(h(x̃), y)."""

    classifies_adversarial = True
