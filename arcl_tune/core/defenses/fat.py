"""FAT, friendly adversarial training (Zhang et al. 2020)."""

import torch
from torch import Tensor

from arcl_tune.config.defenses import FatSettings
from arcl_tune.core.attacks.pgd import Attacked, Pgd, cross_entropy_ascent
from arcl_tune.core.defenses.base import Adversary, Defense, small_noise


class Fat(Defense):
    """Adversarial training whose attack on an example stops once that is misclassified."""

    settings: FatSettings

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        """The start's noise, then each step's, as one long batch."""
        start = pgd.uniform_noise(images, generator)
        # Under L2 a step is spread over the pixels, so the noise is too, or it would swamp it.
        scale = images[0].numel() ** -0.5 if pgd.norm == "l2" else 1
        steps = (scale * small_noise(images, generator) for _ in range(pgd.steps))
        return torch.cat([start, *steps])

    def attack(self, adversary: Adversary) -> Attacked:
        given = adversary.labels
        labels = given if given.ndim == 1 else given.argmax(dim=1)
        mistakes, noises = torch.zeros_like(labels), iter(adversary.noise.split(len(labels)))

        def friendly(step: Tensor, logits: Tensor) -> Tensor:
            # On raw logits, a new class under AFLC looks wrong at once and is never attacked.
            mistakes.add_((logits - adversary.offset).argmax(dim=1) != labels)
            moving = mistakes <= self.settings.extra_steps
            return (step + next(noises)) * moving[:, None, None, None]

        objective = cross_entropy_ascent(given)
        return adversary.pgd(adversary.model, adversary.images, next(noises), objective, friendly)
