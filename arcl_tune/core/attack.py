"""The one L∞ PGD loop, shared by training and evaluation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

LogitsOf = Callable[[Tensor], Tensor]
Objective = Callable[[Tensor], Tensor]
"""Logits to one value per example, which the attack raises."""
StepRule = Callable[[Tensor, Tensor], Tensor]
"""The usual step and the logits before it, to the step that is taken."""


@dataclass(frozen=True)
class Attacked:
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
        rule: StepRule = lambda step, logits: step,
    ) -> Attacked:
        lower, upper = (images - self.eps).clamp_(min=0), (images + self.eps).clamp_(max=1)
        iterate = (images + noise).clamp_(lower, upper)
        history = []
        with torch.enable_grad():
            for _ in range(self.steps):
                logits = model(iterate.requires_grad_())
                (gradient,) = torch.autograd.grad(objective(logits).sum(), iterate)
                history.append(logits.detach())
                step = rule(gradient.sign_().mul_(self.step_size), history[-1])
                iterate = (iterate.detach() + step).clamp_(lower, upper)
        return Attacked(iterate, torch.stack(history))

    def uniform_noise(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return torch.empty_like(images).uniform_(-self.eps, self.eps, generator=generator)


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
