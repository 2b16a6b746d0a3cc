"""The direction in which cross-entropy rises around an image, and two models' agreement on it."""

import torch
from torch import Tensor

from arcl_tune.core.attacks.pgd import LogitsOf, cross_entropy_ascent
from arcl_tune.core.batches import Batch


def ascent_directions(model: LogitsOf, batch: Batch) -> Tensor:
    """From the log-odds, since a confident model's cross-entropy has a gradient of zero."""
    images = batch.images.detach().requires_grad_()
    with torch.enable_grad():
        objective = cross_entropy_ascent(batch.labels)(model(images))
        return torch.autograd.grad(objective.sum(), images)[0]


def cosines(first: LogitsOf, batch: Batch, second: LogitsOf, relabelled: Batch) -> Tensor:
    """Per image; 0 where a gradient is zero. Each model has the labels of its own class order."""
    ours = ascent_directions(first, batch).flatten(1).double()
    theirs = ascent_directions(second, relabelled).flatten(1).double()
    lengths = ours.norm(dim=1) * theirs.norm(dim=1)
    return (ours * theirs).sum(dim=1) / lengths.clamp(min=torch.finfo(lengths.dtype).tiny)
