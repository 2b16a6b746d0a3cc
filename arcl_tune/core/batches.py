"""Batches, and the images on the device that they are taken from."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.protocol import Augmentation
from arcl_tune.core.augment import crop_and_flip
from arcl_tune.core.data.arrays import ImageSet


@dataclass(frozen=True)
class Batch:
    """Images and their labels, on the run's device. `len(batch)` is the number of images.

    Attributes:
        images: N × C × H × W pixels in [0, 1], as float32.
        labels: N class numbers, in the order in which the run meets the classes.
        rows: Where each image stands in its set. The buffer stores these.
    """

    images: Tensor  # channels-last in memory
    labels: Tensor
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def joined(self, other: "Batch") -> "Batch":
        """Return one batch with these examples first, and then the other batch's."""
        return Batch(
            torch.cat([self.images, other.images]),
            torch.cat([self.labels, other.labels]),
            np.concatenate([self.rows, other.rows]),
        )

    def split(self, size: int) -> list["Batch"]:
        """Return these examples as batches of at most `size`."""
        cuts = (slice(start, start + size) for start in range(0, len(self), size))
        return [Batch(self.images[cut], self.labels[cut], self.rows[cut]) for cut in cuts]


class DeviceImages:
    """A set of images, held on the device as uint8."""

    def __init__(self, source: ImageSet, device: torch.device, augmentation: Augmentation) -> None:
        self.host_labels = source.labels
        self.pixels_per_image = source.images.shape[1] * source.images.shape[2]
        self.device = device
        with warnings.catch_warnings():
            # Nothing writes to them, so on a CPU all runs of a node read one shared copy.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            self._images = torch.from_numpy(source.images).to(device)
        self._augmentation = augmentation

    def rows_of(self, classes: range) -> np.ndarray:
        labels = self.host_labels
        return np.flatnonzero((labels >= classes.start) & (labels < classes.stop))

    def batch(
        self,
        rows: np.ndarray,
        augment_with: torch.Generator | None = None,
        labels: np.ndarray | None = None,
    ) -> Batch:
        """The batch of these rows. `labels` replace the true ones, as a poisoned buffer's do."""
        labels = self.host_labels[rows] if labels is None else labels
        pixels = self._images[on_device_of(self._images, rows)]
        if augment_with is not None and self._augmentation != "none":
            pixels = crop_and_flip(pixels, self._augmentation == "crop_flip", augment_with)
        return Batch(pixels.permute(0, 3, 1, 2).float() / 255, on_device_of(pixels, labels), rows)


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def on_device_of(tensor: Tensor, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).to(tensor.device, non_blocking=True)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()
