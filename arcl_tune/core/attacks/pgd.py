"""L∞ PGD. Training and evaluation share its one step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

LogitsOf = Callable[[Tensor], Tensor]
Objective = Callable[[Tensor], Tensor]
"""Logits to one value per example, which the attack raises."""
Box = tuple[Tensor, Tensor]
"""The least and the greatest value of each pixel."""
StepRule = Callable[[Tensor, Tensor], Tensor]
"""The usual step and the logits before it, to the step that is taken."""


class Attacked(NamedTuple):
    images: Tensor
    logits: Tensor  # steps × N × classes: what the model said before each step


@dataclass(frozen=True)
class Pgd:
    eps: float
    step_size: float
    steps: int

    def __call__(
        self,
        model: LogitsOf,
        images: Tensor,
        noise: Tensor,
        objective: Objective,
        rule: StepRule | None = None,
    ) -> Attacked:
        """Every step on every image: fixed in shape, and without a read on the host."""
        box = self._box(images)
        iterate, history = (images + noise).clamp_(*box), []
        for _ in range(self.steps):
            iterate, logits, _ = self._step(model, iterate, box, objective, rule)
            history.append(logits)
        return Attacked(iterate, torch.stack(history))

    def survivors(
        self,
        model: LogitsOf,
        images: Tensor,
        noise: Tensor,
        labels: Tensor,
        objective_for: Callable[[Tensor], Objective],
        batch_size: int,
        stalled: Tensor | None = None,
    ) -> Tensor:
        """The positions of the images that are classified correctly at every iterate.

        One that falls is dropped at once, and the rest close ranks into fewer batches. One whose
        gradient gives no direction at some step is marked in `stalled`.
        """
        iterates = (images + noise).clamp_(*self._box(images))
        left = torch.arange(len(images), device=images.device)
        for steps_taken in range(self.steps + 1):
            if not len(left):
                break
            verdicts = []
            for part in left.split(batch_size):
                if steps_taken < self.steps:
                    box, objective = self._box(images[part]), objective_for(labels[part])
                    iterates[part], logits, slope = self._step(
                        model, iterates[part], box, objective
                    )
                    if stalled is not None:
                        stalled[part] |= ~has_direction(slope)
                else:
                    logits = model(iterates[part])
                verdicts.append(logits.argmax(dim=1) == labels[part])
            left = left[torch.cat(verdicts)]
        return left

    def _box(self, images: Tensor) -> Box:
        return (images - self.eps).clamp_(min=0), (images + self.eps).clamp_(max=1)

    def _step(
        self,
        model: LogitsOf,
        iterate: Tensor,
        box: Box,
        objective: Objective,
        rule: StepRule | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next iterate, and the logits and the gradient at this one."""
        with torch.enable_grad():
            logits = model(iterate.requires_grad_())
            (gradient,) = torch.autograd.grad(objective(logits).sum(), iterate)
        step, logits = gradient.sign().mul_(self.step_size), logits.detach()
        following = (iterate.detach() + (rule(step, logits) if rule else step)).clamp_(*box)
        return following, logits, gradient

    def uniform_noise(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return torch.empty_like(images).uniform_(-self.eps, self.eps, generator=generator)


def has_direction(gradients: Tensor) -> Tensor:
    """Whether each image's gradient is finite, and not all zero."""
    largest = gradients.abs().amax(dim=tuple(range(1, gradients.ndim)))
    return largest.isfinite() & (largest > 0)


def cross_entropy_ascent(labels: Tensor) -> Objective:
    """The log-odds against the true class, of which cross-entropy is the softplus.

    Both have the same gradient signs, but on a confident model cross-entropy's gradient rounds to
    zero, and the model would pass for robust.
    """
    if labels.ndim == 2:  # a mixed image has no one true class
        return lambda logits: functional.cross_entropy(logits, labels, reduction="none")
    return partial(_lead_of_rivals, torch.logsumexp, labels[:, None])


def margin_ascent(labels: Tensor) -> Objective:
    """The best wrong score less the true one."""
    return partial(_lead_of_rivals, torch.amax, labels[:, None])


def _lead_of_rivals(pool: Callable[..., Tensor], column: Tensor, logits: Tensor) -> Tensor:
    others = logits.scatter(1, column, torch.finfo(logits.dtype).min)
    return pool(others, dim=1) - logits.gather(1, column)[:, 0]


def kl_divergence(reference_logits: Tensor, logits: Tensor) -> Tensor:
    """KL(softmax(reference_logits) ‖ softmax(logits)) of each example."""
    log_p, log_q = reference_logits.log_softmax(dim=1), logits.log_softmax(dim=1)
    return functional.kl_div(log_q, log_p, reduction="none", log_target=True).sum(dim=1)
