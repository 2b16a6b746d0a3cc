"""The arrays that every reader returns, and the rules for class names that the readers share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from arcl_tune.errors import InputError

NEARLY_BLACK = 16  # if no pixel is brighter, the images are on another scale than 0 to 255
VALIDATION_NAMES = ("val", "valid", "validation")


@dataclass(frozen=True)
class ImageSet:
    """Images and their labels."""

    images: np.ndarray  # uint8, count × height × width × channels
    labels: np.ndarray  # int64, from 0

    def take(self, rows: np.ndarray | slice) -> "ImageSet":
        return ImageSet(self.images[rows], self.labels[rows])

    def split_at(self, row: int) -> tuple["ImageSet", "ImageSet"]:
        """The images before `row`, and the rest. Memory-mapped images stay mapped."""
        return self.take(slice(row)), self.take(slice(row, None))


@dataclass(frozen=True)
class Dataset:
    """The splits of a dataset as they were read, before any subset is taken."""

    train: ImageSet
    test: ImageSet | None  # a user's own data may have only a validation split
    class_names: list[str]
    validation: ImageSet | None = None  # the user's own


def numbered_classes(count: int) -> list[str]:
    return [str(label) for label in range(count)]


def refuse_negative(place: object, labels: Iterable[str]) -> None:
    if negative := {label for label in labels if re.fullmatch(r"-0*[1-9]\d*(\.0*)?", label)}:
        raise InputError(
            f"{place} has the label {min(negative)}, and a negative label usually means "
            "unlabelled. Remove those images, or number the classes from 0."
        )


def in_class_order(names: set[str]) -> list[str]:
    """Sort whole numbers by value, so that 10 follows 9, and other names by character code."""
    if not all(re.fullmatch(r"-?\d+(\.0*)?", name) for name in names):
        return sorted(names)
    by_value: dict[int, str] = {}
    for name in sorted(names):
        if (other := by_value.setdefault(int(name.partition(".")[0]), name)) != name:
            raise InputError(f"the classes {other} and {name} are one number. Spell it one way.")
    return [by_value[value] for value in sorted(by_value)]


def as_spelt_in(known: Collection[str], names: Iterable[str]) -> dict[str, str]:
    """Each name's spelling among the known names, or else the name itself.

    An accented letter is one character when typed (NFC), and often two in a Mac's file names (NFD).
    """
    composed = {unicodedata.normalize("NFC", name): name for name in known}
    return {
        name: name if name in known else composed.get(unicodedata.normalize("NFC", name), name)
        for name in set(names)
    }


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def first_few(names: Iterable[str], most: int = 5) -> str:
    """The names for an error message: the first `most` in sorted order, and a count of the rest."""
    ordered = sorted(names)
    more = len(ordered) - most
    return ", ".join(ordered[:most]) + (f" and {more:,} more" if more > 0 else "")
