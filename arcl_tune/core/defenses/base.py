"""x"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from arcl_tune.config.defenses import (
    DefenseSettings,
)
from arcl_tune.core.attacks.pgd import (
    Attacked,
    LogitsOf,
    Objective,
    Pgd,
    cross_entropy_ascent,
    kl_divergence,
)
from arcl_tune.core.batches import Batch
from arcl_tune.core.network import Network

cross_entropies = partial(functional.cross_entropy, reduction="none")


_SMALL_NOISE = 0.001


@dataclass(frozen=True)
class Adversary:
    """One batch's attack. Its noise is drawn beforehand, so that it can be captured."""

    pgd: Pgd
    model: LogitsOf
    images: Tensor
    labels: Tensor
    noise: Tensor

    def ascend(self, objective: Objective) -> Attacked:
        return self.pgd(self.model, self.images, self.noise, objective)

    def raise_cross_entropy(self) -> Attacked:
        return self.ascend(cross_entropy_ascent(self.labels))

    def raise_divergence(self) -> Attacked:
        return self.ascend(partial(kl_divergence, self.model(self.images)))


def small_noise(images: Tensor, generator: torch.Generator) -> Tensor:
    return torch.empty_like(images).normal_(std=_SMALL_NOISE, generator=generator)


class Defense:
    """None: CE(h(x), y). It attacks only for RAER."""

    classifies_adversarial: ClassVar[bool] = False  # whether the label's loss is taken on x̃
    attacks_in_eval_mode: ClassVar[bool] = True
    needs_guide: ClassVar[bool] = False
    has_own_loss: ClassVar[bool] = False  # so that its adversarial images alone are not the method

    def __init__(self, settings: DefenseSettings, network: Network, guide: Network | None) -> None:
        self.settings, self.network, self.guide = settings, network, guide

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        """Every random number that `attack` needs."""
        return pgd.uniform_noise(images, generator)

    def attack(self, adversary: Adversary, offset: Tensor) -> Attacked:
        """Here `offset` is what the loss subtracts beyond what the adversary's model does."""
        return adversary.raise_cross_entropy()

    def losses(self, logits: Tensor, batch: Batch, adversarial: Tensor, offset: Tensor) -> Tensor:
        """One per example. `logits` are of x̃ if `classifies_adversarial`, and otherwise of x."""
        return cross_entropies(logits - offset, batch.labels)
