"""The form that every reader returns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from arcl_tune.errors import InputError

NEARLY_BLACK = 16  # if no pixel is brighter, the images are on another scale than 0 to 255
VALIDATION_NAMES = ("val", "valid", "validation")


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
    validation: ImageSet | None = None  # the user's own


def numbered_classes(count: int) -> list[str]:
    return [str(label) for label in range(count)]


def refuse_negative(place: object, labels: Iterable[str]) -> None:
    if negative := {label for label in labels if re.fullmatch(r"-0*[1-9]\d*(\.0*)?", label)}:
        raise InputError(
            f"{place} has the label {min(negative)}, and a negative label usually means "
            "unlabelled; remove those images, or number the classes from 0"
        )


def in_class_order(names: set[str]) -> list[str]:
    """Whole numbers by value, so that 10 follows 9; any other names by character code."""
    if not all(re.fullmatch(r"-?\d+(\.0*)?", name) for name in names):
        return sorted(names)
    by_value: dict[int, str] = {}
    for name in sorted(names):
        if (other := by_value.setdefault(int(name.partition(".")[0]), name)) != name:
            raise InputError(f"the classes {other} and {name} are one number; spell it one way")
    return [by_value[value] for value in sorted(by_value)]
