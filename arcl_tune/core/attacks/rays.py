"""RayS (Chen and Gu): a deterministic L∞ attack that reads predicted labels only."""

import itertools
import math

import torch
from torch import Tensor

from arcl_tune.core.attacks.pgd import LogitsOf

QUERIES = 10_000


@torch.no_grad()
def rays(
    model: LogitsOf, images: Tensor, labels: Tensor, eps: float, budget: int = QUERIES
) -> Tensor:
    """The closest misclassified image found along a ray of signs, or the clean one beyond ε."""
    flat = images.flatten(1)
    count, size = flat.shape
    signs, radii = torch.ones_like(flat), flat.new_full([count], torch.inf)
    queries = torch.zeros_like(labels)
    searching = torch.ones_like(labels, dtype=torch.bool)
    tolerance = 0.001 / math.sqrt(size)

    def along(rows: Tensor, directions: Tensor, distances: Tensor) -> Tensor:
        return (
            (flat[rows] + distances[:, None] * directions).clamp(0, 1).view(-1, *images.shape[1:])
        )

    def fools(rows: Tensor, directions: Tensor, distances: Tensor) -> Tensor:
        queries[rows] += 1
        return model(along(rows, directions, distances)).argmax(dim=1) != labels[rows]

    def try_flipping(rows: Tensor, block: slice) -> None:
        directions, high = signs[rows], radii[rows].clamp(max=1)
        directions[:, block] *= -1
        found = fools(rows, directions, high)
        rows, directions, high = rows[found], directions[found], high[found]
        low = torch.zeros_like(high)
        while (wide := (high - low >= tolerance) & (queries[rows] < budget)).any():
            middle = (low[wide] + high[wide]) / 2
            fooled = fools(rows[wide], directions[wide], middle)
            high[wide], low[wide] = (
                middle.where(fooled, high[wide]),
                low[wide].where(fooled, middle),
            )
        closer = high < radii[rows]
        signs[rows[closer]], radii[rows[closer]] = directions[closer], high[closer]

    for level in itertools.count():
        width, before = math.ceil(size / 2 ** min(level, 62)), radii.clone()
        for start in range(0, size, width):
            searching &= (radii > eps) & (queries < budget)
            if not searching.any():
                everyone = torch.arange(count, device=flat.device)
                return along(everyone, signs, radii.where(radii <= eps, 0))
            try_flipping(searching.nonzero()[:, 0], slice(start, start + width))
        if width == 1:  # a pass over single pixels that gained nothing would only repeat itself
            searching &= radii < before
    raise AssertionError("unreachable")
