"""The form that every reader returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ImageSet:
    images: np.ndarray  # uint8, count × height × width × channels
    labels: np.ndarray  # int64, from 0

    def take(self, indices: np.ndarray) -> "ImageSet":
        return ImageSet(self.images[indices], self.labels[indices])


@dataclass(frozen=True)
class Dataset:
    train: ImageSet
    test: ImageSet
    class_names: list[str]


def numbered_classes(count: int) -> list[str]:
    return [str(label) for label in range(count)]


def in_class_order(names: set[str]) -> list[str]:
    """Whole numbers by value, so that 10 follows 9; any other names alphabetically."""
    numeric = all(name.removeprefix("-").isdecimal() for name in names)
    return sorted(names, key=lambda name: (int(name) if numeric else 0, name))
