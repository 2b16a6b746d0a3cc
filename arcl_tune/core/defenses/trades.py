"""TRADES (Zhang et al. 2019)."""

import torch
from torch import Tensor

from arcl_tune.config.defenses import TradesSettings
from arcl_tune.core.attacks.pgd import Attacked, Pgd, kl_divergence
from arcl_tune.core.defenses.base import Adversary, Defense, Outputs, cross_entropies, small_noise


class Trades(Defense):
    """The loss CE(h(x), y) + β KL(f(x) ‖ f(x̃))."""

    settings: TradesSettings
    classifies_adversarial = False

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        return small_noise(images, generator)

    def attack(self, adversary: Adversary) -> Attacked:
        return adversary.raise_divergence()

    def losses(self, outputs: Outputs) -> Tensor:
        return trades_losses(outputs.clean, outputs.adversarial, outputs.labels, self.settings.beta)


def trades_losses(clean: Tensor, adversarial: Tensor, labels: Tensor, beta: float) -> Tensor:
    return cross_entropies(clean, labels) + beta * kl_divergence(clean, adversarial)
