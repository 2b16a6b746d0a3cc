"""A bounded attack for images on which PGD has no gradient."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from arcl_tune.core.attacks.pgd import LogitsOf, margin_ascent
from arcl_tune.core.attacks.rays import rays

QUERIES = 500  # of each image, by each of the two attacks


@torch.no_grad()
def without_gradients(model: LogitsOf, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    """A misclassified neighbour of each image, if one is found. It draws no random number.

    Scores still guide a search through a rounded input. Where they are flat too, labels do.
    """
    found = _flip_signs(model, images, labels, eps)
    if (left := model(found).argmax(dim=1) == labels).any():
        found[left] = rays(model, images[left], labels[left], eps, QUERIES)
    return found


def _flip_signs(model: LogitsOf, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    """From a corner of the ε-box, flip ever smaller blocks of pixels if that cuts the margin."""
    flat = images.flatten(1)
    steps, best = torch.full_like(flat, eps), flat.new_full([len(flat)], -torch.inf)
    for block in itertools.islice(_blocks(flat.shape[1]), QUERIES):
        if not len(rows := (best <= 0).nonzero()[:, 0]):
            break
        tried = steps[rows]
        tried[:, block] *= -1
        scores = model((flat[rows] + tried).clamp(0, 1).view(-1, *images.shape[1:]))
        leads = margin_ascent(labels[rows])(scores).to(best.dtype)
        gains = leads > best[rows]
        steps[rows[gains]], best[rows[gains]] = tried[gains], leads[gains]
    return (flat + steps).clamp(0, 1).view(images.shape)


def _blocks(size: int) -> Iterator[slice]:
    """None, the whole, its halves, and so on down to single values; then all that again."""
    yield slice(0)
    for level in itertools.cycle(range((size - 1).bit_length() + 1)):
        width = math.ceil(size / 2**level)
        yield from (slice(start, start + width) for start in range(0, size, width))
