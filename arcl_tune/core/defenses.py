"""Defenses: how adversarial examples are made, and the loss that is taken on them.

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
    FatSettings,
    LbgatSettings,
    ScoreSettings,
    TradesSettings,
)
from arcl_tune.core.attack import (
    Attacked,
    LogitsOf,
    Objective,
    Pgd,
    cross_entropy_ascent,
    kl_divergence,
)
from arcl_tune.core.batches import Batch, one_hot
from arcl_tune.core.network import Network

_cross_entropy = partial(functional.cross_entropy, reduction="none")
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
        return _cross_entropy(logits - offset, batch.labels)


class AdversarialTraining(Defense):
    """Madry et al.: CE(h(x̃), y)."""

    classifies_adversarial = True


class Fat(AdversarialTraining):
    """Zhang et al. 2020: the attack on an example stops once it is misclassified."""

    settings: FatSettings

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        """The start's, then each step's, as one long batch."""
        start = pgd.uniform_noise(images, generator)
        return torch.cat([start, *(small_noise(images, generator) for _ in range(pgd.steps))])

    def attack(self, adversary: Adversary, offset: Tensor) -> Attacked:
        given = adversary.labels
        labels = given if given.ndim == 1 else given.argmax(dim=1)
        mistakes, noises = torch.zeros_like(labels), iter(adversary.noise.split(len(labels)))

        def friendly(step: Tensor, logits: Tensor) -> Tensor:
            # On raw logits, a new class under AFLC looks wrong at once and is never attacked.
            mistakes.add_((logits - offset).argmax(dim=1) != labels)
            moving = mistakes <= self.settings.extra_steps
            return (step + next(noises)) * moving[:, None, None, None]

        objective = cross_entropy_ascent(given)
        return adversary.pgd(adversary.model, adversary.images, next(noises), objective, friendly)


class Trades(Defense):
    """Zhang et al. 2019: CE(h(x), y) + β KL(f(x) ‖ f(x̃))."""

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
    return _cross_entropy(clean, labels) + beta * kl_divergence(clean, adversarial)


class Lbgat(Defense):
    """Cui et al., in Mi et al.'s form: CE(h(x̃), y) + γ MSE(h(x̃), h_guide(x))."""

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
        losses = _cross_entropy(logits - offset, batch.labels) + self.settings.w_guide * distance
        guide_losses = _cross_entropy(guidance - offset, batch.labels)
        return losses + (guide_losses - guide_losses.detach())  # trains the guide, and adds 0


class Score(Defense):
    """Pang et al.: ‖f(x) − y‖² + β max(0, ‖f(x̃) − f(x)‖² − g)."""

    settings: ScoreSettings
    attacks_in_eval_mode = False
    has_own_loss = True

    def attack(self, adversary: Adversary, offset: Tensor) -> Attacked:
        with torch.no_grad():
            clean = adversary.model(adversary.images).softmax(dim=1)
        return adversary.ascend(partial(_squared_gap, clean))

    def losses(self, logits: Tensor, batch: Batch, adversarial: Tensor, offset: Tensor) -> Tensor:
        attacked = self.network(adversarial) - offset
        return score_losses(logits - offset, attacked, batch.labels, self.settings)


def score_losses(
    clean: Tensor, adversarial: Tensor, labels: Tensor, settings: ScoreSettings
) -> Tensor:
    classes, smoothing = clean.shape[1], settings.label_smoothing
    truth = (one_hot(labels, classes) if labels.ndim == 1 else labels).to(clean.dtype)
    smoothed = truth * (1 - smoothing) + (1 - truth) * smoothing / (classes - 1)
    excess = _squared_gap(clean.softmax(dim=1), adversarial) - settings.tolerance
    return _squared_gap(smoothed, clean) + settings.beta * excess.relu()


def _squared_gap(probabilities: Tensor, logits: Tensor) -> Tensor:
    return (logits.softmax(dim=1) - probabilities).square().sum(dim=1)


DEFENSES: dict[str, type[Defense]] = {
    "none": Defense,
    "at": AdversarialTraining,
    "trades": Trades,
    "fat": Fat,
    "lbgat": Lbgat,
    "score": Score,
}
