"""How flat the loss is around the weights: under noise, and by the Hessian's trace."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional

from arcl_tune.core.attacks.pgd import LogitsOf
from arcl_tune.core.batches import Batch
from arcl_tune.core.diagnostics.samples import random_signs


@contextmanager
def noisy(weights: Sequence[Tensor], sigma: float, generator: torch.Generator) -> Iterator[None]:
    """Replace each weight θ by θ + sigma · |θ| · N(0, 1) inside the block, and then restore it."""
    originals = [weight.detach().clone() for weight in weights]
    try:
        for weight in weights:
            noise = torch.randn(weight.shape, generator=generator).to(weight)
            weight.detach().add_(sigma * weight.detach().abs() * noise)
        yield
    finally:
        for weight, original in zip(weights, originals, strict=True):
            weight.detach().copy_(original)


@torch.no_grad()
def loss_and_accuracy(model: LogitsOf, batches: Sequence[Batch]) -> tuple[float, float]:
    """The mean cross-entropy, and the accuracy in percent."""
    logits = torch.cat([model(batch.images) for batch in batches])
    labels = torch.cat([batch.labels for batch in batches])
    correct = int((logits.argmax(dim=1) == labels).sum())
    return float(functional.cross_entropy(logits, labels)), 100 * correct / len(labels)


def trace_estimates(
    model: LogitsOf,
    weights: Sequence[Tensor],
    batches: Sequence[Batch],
    probes: int,
    generator: torch.Generator,
) -> Tensor:
    """Independent estimates of the Hessian's trace, for the mean cross-entropy over all batches.

    An estimate is rᵀHr for random signs r (Hutchinson). Each batch draws its own r, which lowers
    the variance at no cost.
    """
    totals = torch.zeros(probes, dtype=torch.float64)
    for batch in batches:
        loss = functional.cross_entropy(model(batch.images), batch.labels, reduction="sum")
        gradients = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
        for probe in range(probes):
            signs = [random_signs(weight, generator) for weight in weights]
            products = torch.autograd.grad(
                _dot(gradients, signs), weights, retain_graph=True, materialize_grads=True
            )
            totals[probe] += _dot(products, signs).item()
    return totals / sum(map(len, batches))


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(first, second, strict=True)]).sum()
