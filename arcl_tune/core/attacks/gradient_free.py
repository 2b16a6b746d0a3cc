"""Attacks that need no gradient: RayS, and a short attack for images on which PGD stalls."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from arcl_tune.config.section import NormName
from arcl_tune.core.attacks.norms import NORMS
from arcl_tune.core.attacks.pgd import LogitsOf, margin_ascent

RAYS_QUERIES = 10_000  # per image
FALLBACK_QUERIES = 500  # per image, for each search in `without_gradients`


@torch.no_grad()
def without_gradients(
    model: LogitsOf, images: Tensor, labels: Tensor, eps: float, norm: NormName = "linf"
) -> Tensor:
    """A misclassified neighbour of each image, if one is found. No random number is drawn.

    A search on the scores comes first, since scores still change when a model rounds its input.
    RayS follows on the images that are left, since it needs only labels. Under L2 both search the
    largest box within the ball, and the first then moves its budget to the pixels that matter.
    """
    flat = images.flatten(1)
    side = eps if norm == "linf" else eps / math.sqrt(flat.shape[1])
    steps = _scale_blocks(model, images, labels, torch.full_like(flat, side), [-1])
    if norm == "l2":
        steps = _scale_blocks(
            model,
            images,
            labels,
            steps,
            [2, 0.25],
            lambda tried: eps * NORMS[norm].direction(tried),
        )
    found = _moved(flat, steps, images.shape)
    if (left := model(found).argmax(dim=1) == labels).any():
        found[left] = rays(model, images[left], labels[left], side, FALLBACK_QUERIES)
    return found


@torch.no_grad()
def rays(
    model: LogitsOf, images: Tensor, labels: Tensor, eps: float, budget: int = RAYS_QUERIES
) -> Tensor:
    """RayS (Chen and Gu), a deterministic L∞ attack that reads only predicted labels.

    It returns the closest misclassified image found along a ray of signs, or the clean image if
    none lies within ε.
    """
    flat = images.flatten(1)
    count, size = flat.shape
    signs, radii = torch.ones_like(flat), flat.new_full([count], torch.inf)
    queries = torch.zeros_like(labels)
    searching = torch.ones_like(labels, dtype=torch.bool)
    tolerance = 0.001 / math.sqrt(size)

    def fools(rows: Tensor, directions: Tensor, distances: Tensor) -> Tensor:
        queries[rows] += 1
        moved = _moved(flat[rows], distances[:, None] * directions, images.shape)
        return model(moved).argmax(dim=1) != labels[rows]

    def try_flipping(rows: Tensor, block: slice) -> None:
        directions, high = signs[rows], radii[rows].clamp(max=1)
        directions[:, block] *= -1
        found = fools(rows, directions, high)
        rows, directions, high = rows[found], directions[found], high[found]
        low = torch.zeros_like(high)
        while (wide := (high - low >= tolerance) & (queries[rows] < budget)).any():
            middle = (low[wide] + high[wide]) / 2
            fooled = fools(rows[wide], directions[wide], middle)
            high[wide] = middle.where(fooled, high[wide])
            low[wide] = low[wide].where(fooled, middle)
        closer = high < radii[rows]
        signs[rows[closer]], radii[rows[closer]] = directions[closer], high[closer]

    level = 0
    while searching.any():
        blocks, before, level = _blocks(size, level), radii.clone(), level + 1
        for block in blocks:
            searching &= (radii > eps) & (queries < budget)
            if not searching.any():
                break
            try_flipping(searching.nonzero()[:, 0], block)
        if len(blocks) == size:  # a pass over single values that gained nothing would only repeat
            searching &= radii < before
    return _moved(flat, radii.where(radii <= eps, 0)[:, None] * signs, images.shape)


def _scale_blocks(
    model: LogitsOf,
    images: Tensor,
    labels: Tensor,
    steps: Tensor,
    factors: list[float],
    rescale: Callable[[Tensor], Tensor] = lambda steps: steps,
) -> Tensor:
    """Multiply ever smaller blocks of the steps by each factor, where that cuts the margin."""
    flat, size = images.flatten(1), images.shape[1:].numel()
    best = flat.new_full([len(flat)], -torch.inf)
    levels = itertools.cycle(range((size - 1).bit_length() + 1))
    moves = (move for level in levels for move in itertools.product(_blocks(size, level), factors))
    # The empty block comes first, to score the start.
    for block, factor in ((slice(0), 1), *itertools.islice(moves, FALLBACK_QUERIES - 1)):
        if not len(rows := (best <= 0).nonzero()[:, 0]):
            break
        tried = steps[rows]
        tried[:, block] *= factor
        tried = rescale(tried)
        scores = model(_moved(flat[rows], tried, images.shape))
        leads = margin_ascent(labels[rows])(scores).to(best.dtype)
        gains = leads > best[rows]
        steps[rows[gains]], best[rows[gains]] = tried[gains], leads[gains]
    return steps


def _blocks(size: int, level: int) -> list[slice]:
    """Cut `size` values into blocks: the whole at level 0, halves at level 1, and so on."""
    width = math.ceil(size / 2 ** min(level, 62))
    return [slice(start, start + width) for start in range(0, size, width)]


def _moved(flat: Tensor, steps: Tensor, shape: torch.Size) -> Tensor:
    """Add the steps to flattened images, and return valid images of the shape `shape[1:]`."""
    return (flat + steps).clamp(0, 1).view(-1, *shape[1:])
