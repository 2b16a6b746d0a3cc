"""LiDER (Bonicelli et al.): bound each layer's Lipschitz estimate on replayed examples."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.settings import LiderSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Context
from arcl_tune.core.regularisers.base import Regulariser
from arcl_tune.errors import InputError

EPSILON = torch.finfo(torch.float32).eps
POWER_ITERATIONS = 10


class Lider(Regulariser):
    """A penalty that pulls each layer's Lipschitz estimate towards a target, and towards zero."""

    settings: LiderSettings

    def __init__(self, settings: LiderSettings, run: Context) -> None:
        super().__init__(settings, run)
        with torch.no_grad(), run.network.evaluating():
            layers = self._estimates(run.images.batch(run.task_rows[:1]).images, "lider layers")[0]
        targets = torch.full_like(layers, settings.constant_target)
        self.targets = nn.Parameter(targets, requires_grad=settings.targets == "learned")

    @torch.no_grad()
    def begin_network(self) -> None:
        """Each layer's target starts as its mean estimate over the task, in eval mode."""
        if self.settings.targets != "constant":
            with self.run.network.evaluating():
                batches = self.run.plain_batches(self.run.task_rows)
                estimates = [self._estimates(batch.images, "lider targets") for batch in batches]
            self.targets.copy_(torch.cat(estimates).mean(dim=0))

    def penalty(self, stream: Batch) -> Tensor | None:
        run, settings = self.run, self.settings
        if (exemplars := run.memory.draw(run.batch_size, "lider")) is None:
            return None
        batch = exemplars if settings.examples == "buffer" else stream
        images = batch.images
        if settings.inputs == "adversarial":
            images = run.supervise.perturb(
                batch, classes=run.task.seen, rng_name="lider attack"
            ).images
        return lider_loss(settings, self._estimates(images, "lider estimate"), self.targets)

    def _estimates(self, images: Tensor, rng_name: str) -> Tensor:
        maps = self.run.network.feature_maps(images)
        return layer_estimates(maps, self.run.streams.device(rng_name))


def lider_loss(settings: LiderSettings, estimates: Tensor, targets: Tensor) -> Tensor:
    """w_target · mean |λ − max(c, 0)| + w_zero · mean λ."""
    off_target = (estimates - targets.relu()).abs().mean()
    return settings.w_target * off_target + settings.w_zero * estimates.mean()


def layer_estimates(
    maps: Sequence[Tensor], generator: torch.Generator, iterations: int = POWER_ITERATIONS
) -> Tensor:
    """λ for each example and each pair of consecutive feature maps.

    A greyscale image is left out. Normalising one channel leaves only its sign, so that λ is a step
    function whose gradient is zero but for spikes that wreck training.
    """
    maps = [feature_map for feature_map in maps if feature_map.shape[1] > 1]
    if len(maps) < 2:
        raise InputError(
            "lider compares feature maps, and this backbone gives too few; have its forward "
            "return (features, [map, map, ...]), or switch lider off"
        )
    maps = [each.to(torch.promote_types(each.dtype, torch.float32)) for each in maps]
    estimates = [
        _largest_singular_value(_transmission(before, after).double(), generator, iterations)
        for before, after in pairwise(maps)
    ]
    return torch.stack(estimates, dim=1).float()


def _transmission(before: Tensor, after: Tensor) -> Tensor:
    """G = P Qᵀ / S. The order of pooling and normalising is the authors' code's."""
    channels, size = before.shape[1], after.shape[2:]
    q = after.flatten(2).mT
    if q.shape[2] != channels:
        q = functional.adaptive_avg_pool1d(q, channels)
    p = _normalised(before.movedim(1, -1)).movedim(-1, 1)
    if p.shape[2:] != size:
        p = functional.adaptive_avg_pool2d(p, (size[0], size[1]))
    return p.flatten(2) @ _normalised(q) / size.numel()


def _normalised(vectors: Tensor) -> Tensor:
    """Unit vectors, by a product, whose gradient costs half of what a quotient's does."""
    return vectors * (vectors.norm(dim=-1, keepdim=True) + EPSILON).reciprocal()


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
