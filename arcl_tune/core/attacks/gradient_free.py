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
    none lies within ε. Each image is at its own place in the search, so that every pass through
    the model holds one query for every image that is left.
    """
    flat = images.flatten(1)
    count, size = flat.shape
    tolerance, columns = 0.001 / math.sqrt(size), torch.arange(size, device=flat.device)
    signs, radii = torch.ones_like(flat), flat.new_full([count], torch.inf)
    # The block whose signs an image tries to flip, and its radius when blocks of that width began.
    start, width, before = torch.zeros_like(labels), torch.full_like(labels, size), radii
    low = high = torch.zeros_like(radii)
    searching = torch.ones_like(labels, dtype=torch.bool)
    bisecting = ~searching
    for query in range(1, budget + 1):
        if not len(rows := searching.nonzero()[:, 0]):
            break
        in_block = (columns >= start[rows, None]) & (columns < (start + width)[rows, None])
        held = signs[rows]
        directions = torch.where(in_block, -held, held)
        tried = torch.where(bisecting, (low + high) / 2, radii.clamp(max=1))
        scores = model(_moved(flat[rows], tried[rows, None] * directions, images.shape))
        fooled = torch.zeros_like(searching).index_put_((rows,), scores.argmax(1) != labels[rows])
        low, high = tried.where(~fooled, low) * bisecting, tried.where(fooled, high)
        crosses = bisecting | fooled  # the ray meets the boundary
        bisecting = crosses & (high - low >= tolerance) & (query < budget)
        closer = crosses & ~bisecting & (high < radii)
        signs[rows], radii = directions.where(closer[rows, None], held), high.where(closer, radii)

        start = start + width * ~bisecting
        at_end = start >= size
        # A pass over single values that gained nothing would only repeat.
        searching &= (radii > eps) & ~(at_end & (width == 1) & (radii >= before))
        start, before = start * ~at_end, radii.where(at_end, before)
        width = torch.where(at_end, (width + 1) // 2, width)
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
    width = math.ceil(size / 2**level)
    return [slice(start, start + width) for start in range(0, size, width)]


def _moved(flat: Tensor, steps: Tensor, shape: torch.Size) -> Tensor:
    """Add the steps to flattened images, and return valid images of the shape `shape[1:]`."""
    return (flat + steps).clamp(0, 1).view(-1, *shape[1:])
