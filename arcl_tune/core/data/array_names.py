"""Which of a user's arrays holds the images or the labels of which split, from their names."""

import re
from collections.abc import Iterable

from arcl_tune.core.data.arrays import VALIDATION_NAMES

_CONTENTS = {"x": ("x", "images", "data"), "y": ("y", "labels", "targets")}
_SPLITS = {"train": ("train",), "test": ("test",), "val": VALIDATION_NAMES}
_USUAL_NAMES = {  # by spelling, in lower case and without separators
    spelling: f"{axis}_{part}"
    for axis, contents in _CONTENTS.items()
    for part, splits in _SPLITS.items()
    for content in contents
    for split in splits
    for spelling in (content + split, split + content)
}
EXPECTED = "x_train and y_train, with x_test and y_test, x_val and y_val, or both pairs"


def keys_by_split(keys: Iterable[object], with_validation: bool) -> dict[str, tuple[str, str]]:
    """The user's names for the images and the labels of each split to read, with train first."""
    given = list(map(str, keys))
    found: dict[str, list[str]] = {}
    for key in given:
        if usual := _USUAL_NAMES.get(re.sub(r"[-_ ]", "", key.lower())):
            found.setdefault(usual, []).append(key)
    parts = [part for part in _SPLITS if f"x_{part}" in found or f"y_{part}" in found]
    if "val" in parts and "x_test" in found and "y_test" not in found:
        parts.remove("test")  # unlabelled images are no test split
    if "train" not in parts or len(parts) == 1:
        raise ValueError(f"the data needs {EXPECTED}. It holds {', '.join(given) or 'nothing'}.")
    return {part: _pair(part, found) for part in parts if with_validation or part != "val"}


def _pair(part: str, found: dict[str, list[str]]) -> tuple[str, str]:
    images, labels = (sorted(found.get(f"{axis}_{part}", [])) for axis in "xy")
    if not (images and labels):
        absent = f"{'y' if images else 'x'}_{part}"
        raise ValueError(f"the data has {', '.join(images + labels)}, but no {absent}.")
    for spellings in (images, labels):
        if len(spellings) > 1:
            raise ValueError(f"{' and '.join(spellings)} are names for the same array. Keep one.")
    return images[0], labels[0]
