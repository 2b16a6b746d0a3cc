"""The contract between a defense and the robust loss.

`offset` is what a softmax subtracts from the logits: AFLC's v, or a learner's mask. `labels` are
class numbers, or rows of probabilities for mixed images.
"""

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
    """The attack on one batch. Its noise is drawn beforehand, so that a CUDA graph can hold it."""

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
    """The Gaussian start of an attack whose objective has no gradient at the clean image."""
    return torch.empty_like(images).normal_(std=_SMALL_NOISE, generator=generator)


class Defense:
    """The base class of defenses, and `none` itself: CE(h(x), y), with an attack for RAER only."""

    classifies_adversarial: ClassVar[bool] = False  # whether the label's loss is taken on x̃
    needs_guide: ClassVar[bool] = False  # a second network, which starts from the same weights
    has_own_loss: ClassVar[bool] = False  # so that its adversarial images alone are not the method

    def __init__(self, settings: DefenseSettings, network: Network, guide: Network | None) -> None:
        self.settings, self.network, self.guide = settings, network, guide

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        """Draw every random number that `attack` needs."""
        return pgd.uniform_noise(images, generator)

    def attack(self, adversary: Adversary, offset: Tensor) -> Attacked:
        """Make x̃. `offset` is what the loss subtracts beyond what the adversary's model does."""
        return adversary.raise_cross_entropy()

    def losses(self, logits: Tensor, batch: Batch, adversarial: Tensor, offset: Tensor) -> Tensor:
        """Each example's loss. `logits` are of x̃ if `classifies_adversarial`, and else of x."""
        return cross_entropies(logits - offset, batch.labels)
