"""A user's own arrays, from a .npz file or a function: each split's images and labels."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from arcl_tune.config import plugins
from arcl_tune.core.data import array_names, arrays
from arcl_tune.core.data.arrays import NEARLY_BLACK, Dataset, ImageSet
from arcl_tune.errors import InputError

_SHORTEST_SIDE = 4  # anything thinner is a flattened image
_MISSING_LABELS = {"", "nan", "None", "<NA>"}
_ROUNDING_ERROR = 1e-3  # how far a float may lie from the whole number that it stands for


def read_npz(path: Path, with_validation: bool) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a complete .npz file. Save the arrays with numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            return _to_dataset(archive, with_validation)
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {error}") from None


def read_plugin(reference: str, path: Path | None, with_validation: bool) -> Dataset:
    """The arrays that the function `module:callable` returns. It is given `path` if that is set."""
    with plugins.calling(f"calling {reference}({path or ''})"):
        given = plugins.load(reference)(*([path] if path else []))
    if not isinstance(given, Mapping):
        raise InputError(f"{reference} must return a dict with {array_names.EXPECTED}.")
    try:
        return _to_dataset(given, with_validation)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{reference}: {error}") from None


def _to_dataset(given: Mapping[str, Any], with_validation: bool) -> Dataset:
    keys = array_names.keys_by_split(given, with_validation)
    x_train, y_train = keys["train"]
    names = {part: _label_names(y, _array(given, y)) for part, (_, y) in keys.items()}
    class_names = arrays.in_class_order(set(names["train"]))
    label_of = {name: label for label, name in enumerate(class_names)}
    sets: dict[str, ImageSet] = {}
    for part, (x, y) in keys.items():
        class_of = arrays.as_spelt_in(label_of, names[part])
        if strays := set(class_of.values()) - set(class_names):
            raise ValueError(f"{y} has labels that {y_train} lacks: {arrays.first_few(strays)}.")
        labels = np.array([label_of[class_of[name]] for name in names[part]], dtype=np.int64)
        images = _to_uint8(x, _channels_last(x, _array(given, x)))
        if len(images) != len(labels):
            raise ValueError(f"{x} has {len(images)} images, but {y} has {len(labels)} labels.")
        sets[part] = ImageSet(images, labels)
        if (shape := images.shape[1:]) != (expected := sets["train"].images.shape[1:]):
            raise ValueError(f"{x_train}'s images have shape {expected}, but {x}'s have {shape}.")
    return Dataset(sets["train"], sets.get("test"), class_names, sets.get("val"))


def _array(given: Mapping[str, Any], key: str) -> np.ndarray:
    try:
        return np.asarray(given[key])
    except ValueError as error:
        hint = ". Convert it with .astype(str) or numpy.stack." if "pickle" in str(error) else ""
        raise ValueError(f"{key}: {error}{hint}") from None


def _label_names(name: str, labels: np.ndarray) -> list[str]:
    """Each image's label as text."""
    if labels.ndim == 2:
        labels = labels[:, 0] if labels.shape[1] == 1 else _from_one_hot(name, labels)
    if labels.ndim != 1:
        raise ValueError(f"{name} has shape {labels.shape}. Give one label per image.")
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


def _from_one_hot(name: str, rows: np.ndarray) -> np.ndarray:
    """The column of each row's 1."""
    is_one_hot = ((rows == 1).sum(axis=1) == 1) & ((rows != 0).sum(axis=1) == 1)
    if not is_one_hot.all():
        raise ValueError(
            f"{name} has shape {rows.shape}, but its row {is_one_hot.argmin()} is not one-hot. "
            "Each image needs exactly one class, so multi-label and soft labels cannot be used."
        )
    return rows.argmax(axis=1)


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
    low, high = float(images.min()), float(images.max())
    is_integer = images.dtype.kind in "ui"
    scale = 1 if is_integer or high > NEARLY_BLACK else 255
    # A float may pass either end by less than half a level, which the rounding removes.
    if not (low * scale > -0.5 and NEARLY_BLACK < high * scale < 255.5):
        raise ValueError(
            f"{name} holds {images.dtype} from {low:.4g} to {high:.4g}, but threat.eps assumes "
            "pixels that are not normalised. Give whole numbers that span 0 to 255, or floats "
            "that span 0 to 1."
        )
    pixels = images if is_integer else np.rint(images * np.float32(scale))
    if not is_integer and scale == 1 and np.abs(images - pixels).max() > _ROUNDING_ERROR:
        raise ValueError(
            f"{name} holds {images.dtype} from {low:.4g} to {high:.4g} that are not whole numbers, "
            "so their scale is unknown. If white is 255, divide them by 255."
        )
    return np.ascontiguousarray(pixels, dtype=np.uint8)
