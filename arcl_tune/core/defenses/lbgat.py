"""LBGAT (Cui et al.), in Mi et al.'s form."""

import torch
from torch import Tensor

from arcl_tune.config.defenses import (
    LbgatSettings,
)
from arcl_tune.core.attacks.pgd import Attacked, Pgd
from arcl_tune.core.batches import Batch
from arcl_tune.core.defenses.base import Adversary, Defense, cross_entropies, small_noise
from arcl_tune.core.network import Network


class Lbgat(Defense):
    """The loss CE(h(x̃), y) + γ MSE(h(x̃), h_guide(x)), with a guide trained on clean images."""

    settings: LbgatSettings
    guide: Network
    classifies_adversarial = True
    needs_guide = True
    has_own_loss = True

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        return small_noise(images, generator)

    def attack(self, adversary: Adversary, offset: Tensor) -> Attacked:
        return adversary.raise_divergence()

    def losses(self, logits: Tensor, batch: Batch, adversarial: Tensor, offset: Tensor) -> Tensor:
        guidance = self.guide(batch.images)
        distance = (logits - guidance.detach()).square().mean(dim=1)
        losses = cross_entropies(logits - offset, batch.labels) + self.settings.w_guide * distance
        guide_losses = cross_entropies(guidance - offset, batch.labels)
        return losses + (guide_losses - guide_losses.detach())  # trains the guide, and adds 0
