"""TRADES (Zhang et al. 2019)."""

import torch
from torch import Tensor

from arcl_tune.config.defenses import (
    TradesSettings,
)
from arcl_tune.core.attacks.pgd import Attacked, Pgd, kl_divergence
from arcl_tune.core.batches import Batch
from arcl_tune.core.defenses.base import Adversary, Defense, cross_entropies, small_noise


class Trades(Defense):
    """The loss CE(h(x), y) + β KL(f(x) ‖ f(x̃))."""

    settings: TradesSettings
    has_own_loss = True

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        return small_noise(images, generator)

    def attack(self, adversary: Adversary, offset: Tensor) -> Attacked:
        return adversary.raise_divergence()

    def losses(self, logits: Tensor, batch: Batch, adversarial: Tensor, offset: Tensor) -> Tensor:
        attacked = self.network(adversarial) - offset
        return trades_losses(logits - offset, attacked, batch.labels, self.settings.beta)


def trades_losses(clean: Tensor, adversarial: Tensor, labels: Tensor, beta: float) -> Tensor:
    return cross_entropies(clean, labels) + beta * kl_divergence(clean, adversarial)
