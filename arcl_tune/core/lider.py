"""LiDER (Bonicelli et al.): bound each layer's Lipschitz estimate on replayed examples."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.settings import LiderSettings
from arcl_tune.core.network import Network

EPSILON = torch.finfo(torch.float32).eps
POWER_ITERATIONS = 10


class Lider(nn.Module):
    def __init__(self, settings: LiderSettings, targets: Tensor) -> None:
        super().__init__()
        self._settings = settings
        if settings.targets == "constant":
            targets = torch.full_like(targets, settings.constant_target)
        self.targets = nn.Parameter(targets, requires_grad=settings.targets == "learned")

    def forward(self, estimates: Tensor) -> Tensor:
        """w_target · mean |λ − max(c, 0)| + w_zero · mean λ."""
        off_target = (estimates - self.targets.relu()).abs().mean()
        return self._settings.w_target * off_target + self._settings.w_zero * estimates.mean()


@torch.no_grad()
def initial_targets(
    network: Network, batches: Iterable[Tensor], generator: torch.Generator
) -> Tensor:
    """Each layer's mean estimate over the first task, in eval mode."""
    network.eval()
    estimates = [layer_estimates(network.feature_maps(images), generator) for images in batches]
    network.train()
    return torch.cat(estimates).mean(dim=0)


def layer_estimates(
    maps: Sequence[Tensor], generator: torch.Generator, iterations: int = POWER_ITERATIONS
) -> Tensor:
    """λ for each example and each pair of consecutive feature maps.

    A greyscale image is left out. Normalising one channel leaves only its sign, so that λ is a step
    function whose gradient is zero but for spikes that wreck training.
    """
    maps = [feature_map for feature_map in maps if feature_map.shape[1] > 1]
    estimates = [
        _largest_singular_value(_transmission(before, after), generator, iterations)
        for before, after in pairwise(feature_map.double() for feature_map in maps)
    ]
    return torch.stack(estimates, dim=1).float()


def _transmission(before: Tensor, after: Tensor) -> Tensor:
    """G = P Qᵀ / S. The order of pooling and normalising is the authors' code's."""
    channels, size = before.shape[1], after.shape[2:]
    q = functional.adaptive_avg_pool1d(after.flatten(2).mT, channels)
    q = q / (q.norm(dim=2, keepdim=True) + EPSILON)
    p = before / (before.norm(dim=1, keepdim=True) + EPSILON)
    if p.shape[2:] != size:
        p = functional.adaptive_avg_pool2d(p, (size[0], size[1]))
    return p.flatten(2) @ q / size.numel()


def _largest_singular_value(matrix: Tensor, generator: torch.Generator, iterations: int) -> Tensor:
    def iterate(vector: Tensor) -> tuple[Tensor, Tensor]:
        product = matrix @ (matrix.mT @ vector)
        length = product.norm(dim=1, keepdim=True) + EPSILON
        return product / length, length

    vector = matrix.new_empty(*matrix.shape[:2], 1).uniform_(generator=generator)
    with torch.no_grad():
        for _ in range(iterations - 1):
            vector, _ = iterate(vector)
    vector, length = iterate(vector)
    return (length / (vector.norm(dim=1, keepdim=True) + EPSILON)).sqrt().flatten()
