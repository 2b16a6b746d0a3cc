"""Defenses: how adversarial examples are made, and the loss that is taken on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from arcl_tune.config.settings import AtSettings, NoDefenseSettings, TradesSettings
from arcl_tune.core.attack import Attacked, LogitsOf, Pgd, cross_entropy_ascent, kl_divergence

_cross_entropy = partial(functional.cross_entropy, reduction="none")


@dataclass(frozen=True)
class Adversary:
    pgd: Pgd
    model: LogitsOf
    generator: torch.Generator

    def raise_cross_entropy(self, images: Tensor, labels: Tensor) -> Attacked:
        noise = self.pgd.uniform_noise(images, self.generator)
        return self.pgd(self.model, images, noise, cross_entropy_ascent(labels))

    def raise_divergence(self, images: Tensor) -> Attacked:
        noise = torch.empty_like(images).normal_(std=0.001, generator=self.generator)
        return self.pgd(self.model, images, noise, partial(kl_divergence, self.model(images)))


@dataclass(frozen=True)
class Defended:
    losses: Tensor  # one per example
    attacked: Attacked | None


def undefended(
    settings: NoDefenseSettings,
    model: LogitsOf,
    adversary: Adversary,
    images: Tensor,
    labels: Tensor,
) -> Defended:
    return Defended(_cross_entropy(model(images), labels), None)


def adversarial_training(
    settings: AtSettings, model: LogitsOf, adversary: Adversary, images: Tensor, labels: Tensor
) -> Defended:
    """Madry et al.: CE(h(x̃), y)."""
    attacked = adversary.raise_cross_entropy(images, labels)
    return Defended(_cross_entropy(model(attacked.images), labels), attacked)


def trades(
    settings: TradesSettings, model: LogitsOf, adversary: Adversary, images: Tensor, labels: Tensor
) -> Defended:
    """Zhang et al.: CE(h(x), y) + β KL(f(x) ‖ f(x̃))."""
    attacked = adversary.raise_divergence(images)
    losses = trades_losses(model(images), model(attacked.images), labels, settings.beta)
    return Defended(losses, attacked)


def trades_losses(clean: Tensor, adversarial: Tensor, labels: Tensor, beta: float) -> Tensor:
    return _cross_entropy(clean, labels) + beta * kl_divergence(clean, adversarial)


DEFENSES: dict[str, Callable[..., Defended]] = {
    "none": undefended,
    "at": adversarial_training,
    "trades": trades,
}
