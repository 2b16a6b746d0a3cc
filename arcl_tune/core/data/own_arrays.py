"""A user's own arrays, from a .npz file or a function: x_ and y_ of train, test and perhaps val."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from arcl_tune.config import plugins
from arcl_tune.core.data import arrays
from arcl_tune.core.data.arrays import NEARLY_BLACK, VALIDATION_NAMES, Dataset, ImageSet
from arcl_tune.errors import InputError

_REQUIRED = ("x_train", "y_train", "x_test", "y_test")
_SHORTEST_SIDE = 4  # anything thinner is a flattened image
_MISSING_LABELS = {"", "nan", "None", "<NA>"}


def read_npz(path: Path, with_validation: bool) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a complete .npz file. Save the arrays with numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            if missing := ", ".join(name for name in _REQUIRED if name not in archive):
                raise ValueError(f"the file has no {missing}. It holds {', '.join(archive)}.")
            return _to_dataset(archive, with_validation)
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {error}") from None


def read_plugin(reference: str, path: Path | None, with_validation: bool) -> Dataset:
    """The arrays that the function `module:callable` returns. It is given `path` if that is set."""
    with plugins.calling(f"calling {reference}({path or ''})"):
        given = plugins.load(reference)(*([path] if path else []))
    if not (isinstance(given, Mapping) and all(name in given for name in _REQUIRED)):
        raise InputError(f"{reference} must return a dict with {', '.join(_REQUIRED)}.")
    try:
        return _to_dataset(given, with_validation)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{reference}: {error}") from None


def _to_dataset(given: Mapping[str, Any], with_validation: bool) -> Dataset:
    keys = {name: name for name in _REQUIRED} | (_validation_keys(given) if with_validation else {})
    parts = [part for part in ("train", "test", "val") if f"x_{part}" in keys]
    names = {part: _label_names(f"y_{part}", _array(given, keys[f"y_{part}"])) for part in parts}
    class_names = arrays.in_class_order(set(names["train"]))
    label_of = {name: label for label, name in enumerate(class_names)}
    sets: dict[str, ImageSet] = {}
    for part, labels in names.items():
        x, y = f"x_{part}", f"y_{part}"
        if strays := set(labels) - set(class_names):
            raise ValueError(f"{y} has labels that y_train lacks: {arrays.first_few(strays)}.")
        images = _to_uint8(x, _channels_last(x, _array(given, keys[x])))
        if len(images) != len(labels):
            raise ValueError(f"{x} has {len(images)} images, but {y} has {len(labels)} labels.")
        sets[part] = ImageSet(images, np.array([label_of[name] for name in labels], dtype=np.int64))
        if (shape := images.shape[1:]) != (expected := sets["train"].images.shape[1:]):
            raise ValueError(f"x_train's images have shape {expected}, but {x}'s have {shape}.")
    return Dataset(sets["train"], sets["test"], class_names, sets.get("val"))


def _validation_keys(given: Mapping[str, Any]) -> dict[str, str]:
    """The user's spelling of x_val and of y_val, or nothing if there is no validation split."""
    spellings = {f"{axis}_{part}": f"{axis}_val" for axis in "xy" for part in VALIDATION_NAMES}
    found = sorted(key for key in map(str, given) if key.lower() in spellings)
    if found and sorted(spellings[key.lower()] for key in found) != ["x_val", "y_val"]:
        raise ValueError(
            f"a validation split is one x_val and one y_val, but the data has {', '.join(found)}."
        )
    return {spellings[key.lower()]: key for key in found}


def _array(given: Mapping[str, Any], key: str) -> np.ndarray:
    try:
        return np.asarray(given[key])
    except ValueError as error:
        hint = ". Convert it with .astype(str) or numpy.stack." if "pickle" in str(error) else ""
        raise ValueError(f"{key}: {error}{hint}") from None


def _label_names(name: str, labels: np.ndarray) -> list[str]:
    """Each image's label as text."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} has shape {labels.shape}. Give one label per image, not one-hot.")
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == np.rint(labels))).all():
            raise ValueError(f"{name} holds numbers that are not whole, so they are not classes.")
        labels = labels.astype(np.int64)
    texts = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels.astype(str)
    names = np.char.strip(texts).tolist()
    if missing := _MISSING_LABELS.intersection(names):
        raise ValueError(f"{name} has images without a label: {min(missing)!r}. Remove them.")
    arrays.refuse_negative(name, set(names))
    return names


def _channels_last(name: str, images: np.ndarray) -> np.ndarray:
    if images.size == 0:
        raise ValueError(f"{name} is empty.")
    layouts = [images, images.transpose(0, 2, 3, 1)] if images.ndim == 4 else [images[..., None]]
    for layout in layouts:
        if layout.shape[3:] in ((1,), (3,)) and min(layout.shape[1:3]) >= _SHORTEST_SIDE:
            return layout
    raise ValueError(
        f"{name} has shape {images.shape}. The shape must be (N, H, W), (N, H, W, C) or "
        f"(N, C, H, W), with 1 or 3 channels and sides of at least {_SHORTEST_SIDE}."
    )


def _to_uint8(name: str, images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "buif":
        raise ValueError(f"{name} holds {images.dtype}, but pixels must be numbers.")
    low, high = images.min(), images.max()
    is_integer = images.dtype.kind in "ui"
    if not (low >= 0 and NEARLY_BLACK < float(high) * (1 if is_integer else 255) <= 255):
        raise ValueError(
            f"{name} holds {images.dtype} from {low:.4g} to {high:.4g}, but threat.eps assumes "
            "pixels that are not normalised. Give integers that span 0 to 255, or floats that "
            "span 0 to 1."
        )
    pixels = images if is_integer else np.rint(images * np.float32(255))
    return np.ascontiguousarray(pixels, dtype=np.uint8)
