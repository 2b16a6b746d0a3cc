"""LBGAT (Cui et al.), in Mi et al.'s form."""

import torch
from torch import Tensor

from arcl_tune.config.defenses import LbgatSettings
from arcl_tune.core.attacks.pgd import Attacked, Pgd
from arcl_tune.core.defenses.base import Adversary, Defense, Outputs, cross_entropies, small_noise


class Lbgat(Defense):
    """The loss CE(h(x̃), y) + γ MSE(h(x̃), h_guide(x)), with a guide trained on clean images."""

    settings: LbgatSettings
    needs_guide = True

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        return small_noise(images, generator)

    def attack(self, adversary: Adversary) -> Attacked:
        return adversary.raise_divergence()

    def losses(self, outputs: Outputs) -> Tensor:
        assert self.run.guide
        guidance = self.run.guide(outputs.batch.images)
        distance = (outputs.raw - guidance.detach()).square().mean(dim=1)
        losses = super().losses(outputs) + self.settings.w_guide * distance
        guide_losses = cross_entropies(outputs.calibrate(guidance), outputs.labels)
        return losses + (guide_losses - guide_losses.detach())  # trains the guide, and adds 0
