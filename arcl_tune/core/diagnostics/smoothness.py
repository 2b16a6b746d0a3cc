"""How a model behaves near an image: its gradient, its margin and its Lipschitz estimates."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from arcl_tune.config.section import NormName
from arcl_tune.core.attacks.norms import NORMS
from arcl_tune.core.attacks.pgd import LogitsOf, cross_entropy_ascent, margin_ascent
from arcl_tune.core.batches import Batch
from arcl_tune.core.diagnostics.samples import batch_size, random_signs
from arcl_tune.core.network import Network
from arcl_tune.core.regularisers.lider import layer_estimates

PERTURBATIONS = 32  # of each image in the buffer guessing game


@torch.enable_grad()
def _ascent_directions(model: LogitsOf, batch: Batch) -> Tensor:
    """The direction in which the cross-entropy rises fastest, at each image."""
    images = batch.images.detach().requires_grad_()
    return torch.autograd.grad(cross_entropy_ascent(batch.labels)(model(images)).sum(), images)[0]


def gradient_cosines(first: LogitsOf, batch: Batch, second: LogitsOf, relabelled: Batch) -> Tensor:
    """The cosine between two models' input gradients at each image, or 0 if a gradient is zero.

    `relabelled` holds the same images as `batch`, labelled in the second model's class order.
    """
    ours = _ascent_directions(first, batch).flatten(1).double()
    theirs = _ascent_directions(second, relabelled).flatten(1).double()
    lengths = ours.norm(dim=1) * theirs.norm(dim=1)
    return (ours * theirs).sum(dim=1) / lengths.clamp(min=torch.finfo(lengths.dtype).tiny)


@torch.no_grad()
def margin_surfaces(
    model: LogitsOf,
    batch: Batch,
    offsets: Tensor,
    generator: torch.Generator,
    norm: NormName = "linf",
    pixels_per_image: int = 0,  # if the network enlarges the images
) -> Tensor:
    """The margin on a plane through each image (Bonicelli et al.).

    The shape is images × steps uphill × steps along a random sign vector. Both directions have
    length 1 in the norm, so under L∞ the first is the gradient's sign.
    """
    uphill = NORMS[norm].direction(_ascent_directions(model, batch))
    across = NORMS[norm].direction(random_signs(batch.images, generator))
    grid = torch.cartesian_prod(offsets, offsets).to(uphill)[:, :, None, None, None]
    size, found = batch_size(pixels_per_image or batch.images.shape[2:].numel()), []
    for image, label, first, second in zip(batch.images, batch.labels, uphill, across, strict=True):
        for steps in grid.split(size):
            points = (image + steps[:, 0] * first + steps[:, 1] * second).clamp(0, 1)
            found.append(-margin_ascent(label.expand(len(points)))(model(points)))
    return torch.cat(found).view(len(batch), len(offsets), len(offsets))


@torch.no_grad()
def membership_scores(
    model: LogitsOf,
    batch: Batch,
    task: range,
    radius: float,
    generator: torch.Generator,
    norm: NormName = "linf",
) -> Tensor:
    """Each image's score in the buffer guessing game (Bonicelli et al.).

    The score is −log(1 − m), where m is the task-IL margin in probability, averaged over random
    perturbations. It ranks images as m does, but without the ties of a saturated softmax.
    """
    column, shortfalls = batch.labels[:, None] - task.start, []
    for _ in range(PERTURBATIONS):
        noise = radius * NORMS[norm].noise(torch.empty(batch.images.shape), 1, generator)
        logits = model((batch.images + noise.to(batch.images)).clamp(0, 1))
        log_p = logits[:, task.start : task.stop].double().log_softmax(dim=1)
        rivals = log_p.scatter(1, column, -math.inf)
        shortfalls.append(torch.logaddexp(rivals.logsumexp(dim=1), rivals.amax(dim=1)))
    return math.log(PERTURBATIONS) - torch.stack(shortfalls).logsumexp(dim=0)


@torch.no_grad()
def lipschitz_estimates(network: Network, batches: Sequence[Batch]) -> Tensor:
    """LiDER's mean estimate for each layer, whether or not the network was trained with LiDER."""
    generator = torch.Generator(batches[0].images.device).manual_seed(0)
    with network.evaluating():
        parts = [layer_estimates(network.feature_maps(b.images), generator) for b in batches]
    return torch.cat(parts).mean(dim=0)
