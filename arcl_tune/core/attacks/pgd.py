"""PGD and the objectives that it raises. Training and evaluation share one PGD step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from arcl_tune.config.section import NormName
from arcl_tune.config.threats import ThreatSettings
from arcl_tune.core.attacks.norms import NORMS, Projection

LogitsOf = Callable[[Tensor], Tensor]
"""A model: it maps images to logits."""
Objective = Callable[[Tensor], Tensor]
"""Maps logits to one value per example, which the attack raises."""
StepRule = Callable[[Tensor, Tensor], Tensor]
"""Maps the usual step and the logits before it to the step that is taken."""


class Attacked(NamedTuple):
    """The adversarial images that PGD ends with, and the logits along its way."""

    images: Tensor
    logits: Tensor  # steps × N × classes: what the model said before each step


@dataclass(frozen=True)
class Pgd:
    """Projected gradient descent (Madry et al.) within a `norm`'s ball of radius `eps`."""

    eps: float
    step_size: float
    steps: int
    norm: NormName = "linf"

    @classmethod
    def for_training(cls, threat: ThreatSettings) -> "Pgd":
        """The attack that a run trains against."""
        return cls(threat.eps, threat.train_step_size, threat.train_steps, threat.norm)

    def __call__(
        self,
        model: LogitsOf,
        images: Tensor,
        noise: Tensor,
        objective: Objective,
        rule: StepRule | None = None,
    ) -> Attacked:
        """Take every step on every image, starting from `images + noise`.

        The shapes are fixed and the host reads no value, so a CUDA graph can record the call.
        """
        project = self._projection(images)
        iterate, history = project(images + noise), []
        for _ in range(self.steps):
            iterate, logits, _ = self._step(model, iterate, project, objective, rule)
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
        last: Tensor | None = None,
    ) -> Tensor:
        """The positions of the images that are classified correctly at every iterate.

        A misclassified image is dropped at once, and the others are regrouped into fewer batches.
        An image whose gradient gives no direction at some step is marked in `stalled`.
        `last` receives each image's last iterate, which is the misclassified one if it has one.
        """
        iterates = self._projection(images)(images + noise)
        left = torch.arange(len(images), device=images.device)
        for steps_taken in range(self.steps + 1):
            if not len(left):
                break
            verdicts = []
            for part in left.split(batch_size):
                iterate, truth = iterates[part], labels[part]
                if last is not None:
                    last[part] = iterate
                if steps_taken < self.steps:
                    project = self._projection(images[part])
                    iterates[part], logits, gradient = self._step(
                        model, iterate, project, objective_for(truth)
                    )
                    if stalled is not None:
                        stalled[part] |= ~has_direction(gradient)
                else:
                    logits = model(iterate)
                verdicts.append(logits.argmax(dim=1) == truth)
            left = left[torch.cat(verdicts)]
        return left

    def _projection(self, images: Tensor) -> Projection:
        return NORMS[self.norm].projection(images, self.eps)

    def _step(
        self,
        model: LogitsOf,
        iterate: Tensor,
        project: Projection,
        objective: Objective,
        rule: StepRule | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next iterate, and the logits and the gradient at this one."""
        with torch.enable_grad():
            logits = model(iterate.requires_grad_())
            (gradient,) = torch.autograd.grad(objective(logits).sum(), iterate)
        step, logits = NORMS[self.norm].direction(gradient).mul_(self.step_size), logits.detach()
        following = project(iterate.detach() + (rule(step, logits) if rule else step))
        return following, logits, gradient

    def uniform_noise(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """A random start within the ball."""
        return NORMS[self.norm].noise(images, self.eps, generator)


def has_direction(gradients: Tensor) -> Tensor:
    """Whether each image's gradient is finite, and not all zero."""
    largest = gradients.abs().amax(dim=tuple(range(1, gradients.ndim)))
    return largest.isfinite() & (largest > 0)


def cross_entropy_ascent(labels: Tensor) -> Objective:
    """The objective that raises cross-entropy: the log-odds against the true class.

    Cross-entropy is the softplus of the log-odds, so both have gradients of one direction. On a
    confident model, cross-entropy's own gradient rounds to zero and the model would look robust.
    """
    if labels.ndim == 2:  # a mixed image has no one true class
        return lambda logits: functional.cross_entropy(logits, labels, reduction="none")
    return partial(_lead_of_rivals, torch.logsumexp, labels[:, None])


def margin_ascent(labels: Tensor) -> Objective:
    """The objective that is the highest wrong class's score minus the true class's score."""
    return partial(_lead_of_rivals, torch.amax, labels[:, None])


def _lead_of_rivals(pool: Callable[..., Tensor], column: Tensor, logits: Tensor) -> Tensor:
    others = logits.scatter(1, column, torch.finfo(logits.dtype).min)
    return pool(others, dim=1) - logits.gather(1, column)[:, 0]


def divergence_ascent(reference_logits: Tensor) -> Objective:
    """The objective that raises the KL divergence from a fixed prediction, less its constant."""
    weights = -reference_logits.detach().log_softmax(dim=1).exp()
    return lambda logits: (logits.log_softmax(dim=1) * weights).sum(dim=1)


def kl_divergence(reference_logits: Tensor, logits: Tensor) -> Tensor:
    """KL(softmax(reference_logits) ‖ softmax(logits)) of each example."""
    log_p, log_q = reference_logits.log_softmax(dim=1), logits.log_softmax(dim=1)
    return functional.kl_div(log_q, log_p, reduction="none", log_target=True).sum(dim=1)
