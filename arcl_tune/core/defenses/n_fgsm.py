"""N-FGSM (de Jorge et al. 2022)."""

from dataclasses import replace

import torch
from torch import Tensor

from arcl_tune.config.defenses import NFgsmSettings
from arcl_tune.core.attacks.pgd import Attacked, Pgd
from arcl_tune.core.defenses.base import Adversary, Defense


class NFgsm(Defense):
    """Adversarial training by one signed step from strong noise, with no projection back to ε."""

    settings: NFgsmSettings

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        return self.settings.noise * pgd.uniform_noise(images, generator)

    def attack(self, adversary: Adversary) -> Attacked:
        # A radius of 1 leaves only the bounds of a pixel.
        pgd = replace(adversary.pgd, eps=1, step_size=self.settings.step * adversary.pgd.eps)
        return replace(adversary, pgd=pgd).raise_cross_entropy()
