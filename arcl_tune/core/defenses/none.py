"""Training on clean images."""

from arcl_tune.core.defenses.base import Defense


class NoDefense(Defense):
    """The loss CE(h(x), y). Only RAER runs its attack."""

    classifies_adversarial = False
