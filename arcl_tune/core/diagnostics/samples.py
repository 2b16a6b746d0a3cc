"""Samples and random draws that are the same for every run and on every device."""

import numpy as np
import torch
from torch import Tensor

from arcl_tune.core.attacks.scoring import stratified_rows
from arcl_tune.core.batches import Batch, DeviceImages, in_batches
from arcl_tune.core.evaluation import FEWEST_PER_BATCH

_PIXELS_PER_BATCH = 128 * 32 * 32
_LARGEST_BATCH = 1024


def sample(images: DeviceImages, rows: np.ndarray, count: int) -> np.ndarray:
    """A stratified sample of at most `count` of the rows."""
    return rows[stratified_rows(images.host_labels[rows], count)]


def batch_size(pixels_per_image: int) -> int:
    return min(_LARGEST_BATCH, max(FEWEST_PER_BATCH, _PIXELS_PER_BATCH // pixels_per_image))


def batches(images: DeviceImages, rows: np.ndarray) -> list[Batch]:
    return [images.batch(part) for part in in_batches(rows, batch_size(images.pixels_per_image))]


def fixed_generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def random_signs(like: Tensor, generator: torch.Generator) -> Tensor:
    """Independent draws of −1 or 1, in the shape of `like`."""
    return torch.randint(2, like.shape, generator=generator, dtype=torch.int8).to(like) * 2 - 1
