"""The contract between a defense and the robust loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from arcl_tune.config.defenses import DefenseSettings
from arcl_tune.core.attacks.pgd import (
    Attacked,
    LogitsOf,
    Objective,
    Pgd,
    cross_entropy_ascent,
    divergence_ascent,
)
from arcl_tune.core.batches import Batch, one_hot
from arcl_tune.core.method import Method

cross_entropies = partial(functional.cross_entropy, reduction="none")

_SMALL_NOISE = 0.001


@dataclass(frozen=True)
class Adversary:
    """What `Defense.attack` gets: one batch, and the means to attack it.

    Attributes:
        pgd: The training attack, with the run's `eps`, `step_size` and `steps`.
        model: From images to logits. It has no gradient in its weights.
        images: The clean images.
        labels: Class numbers, or rows of probabilities for GDumb's mixed images.
        noise: What `Defense.noise` drew for this batch.
        offset: What the loss subtracts from the logits, beyond what `model` does.
    """

    pgd: Pgd
    model: LogitsOf
    images: Tensor
    labels: Tensor
    noise: Tensor
    offset: Tensor

    def ascend(self, objective: Objective) -> Attacked:
        """Run PGD from `images + noise`. `objective` maps logits to each example's value."""
        return self.pgd(self.model, self.images, self.noise, objective)

    def raise_cross_entropy(self) -> Attacked:
        """Run PGD on the cross-entropy."""
        return self.ascend(cross_entropy_ascent(self.labels))

    def raise_divergence(self) -> Attacked:
        """Run PGD on the KL divergence from the clean prediction. It needs `small_noise`."""
        return self.ascend(divergence_ascent(self.model(self.images)))


@dataclass(frozen=True)
class Outputs:
    """What `Defense.losses` gets: the network's logits on a batch, clean and attacked.

    `clean` and `adversarial` are ready for a softmax. The pass on the images that the defense
    classifies has already run, and the other runs when it is first read.

    Attributes:
        batch: The clean images and their labels.
        raw: The logits of the images that the defense classifies, as the network gave them.
        attack_logits: The logits before each attack step, as steps × N × classes, without a
            gradient. They are calibrated too.
        calibrate: Applies AFLC, or else the mask of a learner such as X-DER, to raw logits.
    """

    batch: Batch
    raw: Tensor
    attack_logits: Tensor | None
    calibrate: Callable[[Tensor], Tensor]
    _raw_clean: Callable[[], Tensor]
    _raw_adversarial: Callable[[], Tensor]
    _adversarial_images: Callable[[], Tensor]

    @cached_property
    def clean(self) -> Tensor:
        """The calibrated logits of the clean images."""
        return self.calibrate(self.raw_clean)

    @cached_property
    def adversarial(self) -> Tensor:
        """The calibrated logits of the adversarial images."""
        return self.calibrate(self.raw_adversarial)

    @property
    def raw_clean(self) -> Tensor:
        return self._raw_clean()

    @property
    def raw_adversarial(self) -> Tensor:
        return self._raw_adversarial()

    @property
    def adversarial_images(self) -> Tensor:
        """The images that `Defense.attack` made."""
        return self._adversarial_images()

    @property
    def labels(self) -> Tensor:
        """Class numbers, or rows of probabilities for GDumb's mixed images."""
        return self.batch.labels

    @cached_property
    def targets(self) -> Tensor:
        """The labels as rows of probabilities, with every learner."""
        return one_hot(self.labels, self.raw.shape[1]) if self.labels.ndim == 1 else self.labels


def small_noise(images: Tensor, generator: torch.Generator) -> Tensor:
    """Gaussian noise with a standard deviation of 0.001, from which TRADES and MART attack."""
    return torch.empty_like(images).normal_(std=_SMALL_NOISE, generator=generator)


class Defense(Method):
    """The base class of defenses, which make adversarial images and take a loss on them.

    As it stands it is adversarial training (Madry et al.). Override its attack, its loss or both,
    and name the subclass as `module:Class` in `defense.name`. Its parameters are trained with the
    network's.

    Attributes:
        classifies_adversarial: Whether the loss on the label is taken on the adversarial images.
            DER and X-DER store and match the logits of those images, or else of the clean ones.
        needs_guide: Whether it needs `self.run.guide`, a second network to train.

    Example:
        >>> class LogitPairing(Defense):
        ...     def losses(self, outputs):
        ...         gap = (outputs.raw_adversarial - outputs.raw_clean).square().mean(dim=1)
        ...         return super().losses(outputs) + 0.5 * gap
    """

    settings: DefenseSettings
    classifies_adversarial: ClassVar[bool] = True
    needs_guide: ClassVar[bool] = False

    @property
    def has_own_loss(self) -> bool:
        """Whether the method is more than its adversarial images."""
        return type(self).losses is not Defense.losses

    def noise(self, pgd: Pgd, images: Tensor, generator: torch.Generator) -> Tensor:
        """Draw every random number that `attack` needs. The default is PGD's random start."""
        return pgd.uniform_noise(images, generator)

    def attack(self, adversary: Adversary) -> Attacked:
        """Return the adversarial images, with the logits along the way that RAER counts."""
        return adversary.raise_cross_entropy()

    def losses(self, outputs: Outputs) -> Tensor:
        """Return one loss for each example. The default is the cross-entropy."""
        logits = outputs.adversarial if self.classifies_adversarial else outputs.clean
        return cross_entropies(logits, outputs.labels)
