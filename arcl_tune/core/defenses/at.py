"""x"""

from arcl_tune.core.defenses.base import Defense


class AdversarialTraining(Defense):
    """Madry et al.: CE(h(x̃), y)."""

    classifies_adversarial = True
