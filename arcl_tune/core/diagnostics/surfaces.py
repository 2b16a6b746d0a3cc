"""The margin on a plane through each image (Bonicelli et al.)."""

import torch
from torch import Tensor

from arcl_tune.core.attacks.pgd import LogitsOf, margin_ascent
from arcl_tune.core.batches import Batch
from arcl_tune.core.diagnostics.input_gradients import ascent_directions
from arcl_tune.core.diagnostics.samples import batch_size, random_signs


@torch.no_grad()
def margins(model: LogitsOf, batch: Batch, offsets: Tensor, generator: torch.Generator) -> Tensor:
    """Images × steps along the gradient's sign × steps along a random sign vector."""
    uphill = ascent_directions(model, batch).sign()
    across = random_signs(batch.images, generator)
    grid = torch.cartesian_prod(offsets, offsets).to(uphill)[:, :, None, None, None]
    size, found = batch_size(batch.images.shape[2:].numel()), []
    for image, label, first, second in zip(batch.images, batch.labels, uphill, across, strict=True):
        for steps in grid.split(size):
            points = (image + steps[:, 0] * first + steps[:, 1] * second).clamp(0, 1)
            found.append(-margin_ascent(label.expand(len(points)))(model(points)))
    return torch.cat(found).view(len(batch), len(offsets), len(offsets))
