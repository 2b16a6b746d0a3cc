"""A user's own arrays in one .npz file: x_ and y_ of train, test and perhaps val."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from arcl_tune.core.data.arrays import (
    NEARLY_BLACK,
    VALIDATION_NAMES,
    Dataset,
    ImageSet,
    in_class_order,
    refuse_negative,
)
from arcl_tune.errors import InputError

ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_SHORTEST_SIDE = 4  # anything thinner is a flattened image
_MISSING_LABELS = {"", "nan", "None", "<NA>"}


def read_npz(path: Path, with_validation: bool) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .npz file; save it with numpy.savez")
    try:
        with np.load(path, allow_pickle=False) as archive:
            if missing := [name for name in ARRAYS if name not in archive]:
                raise ValueError(f"no {', '.join(missing)}; it holds {', '.join(archive)}")
            wanted = array_names(archive, with_validation)
            return to_dataset({name: _array(archive, key) for name, key in wanted.items()})
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {error}") from None


def array_names(present: Iterable[str], with_validation: bool) -> dict[str, str]:
    """The arrays to read, each with its name as the user spelt it."""
    names = {name: name for name in ARRAYS}
    spellings = {f"{axis}_{part}": f"{axis}_val" for axis in "xy" for part in VALIDATION_NAMES}
    found = sorted(key for key in map(str, present) if key.lower() in spellings)
    if not (with_validation and found):
        return names
    if sorted(spellings[key.lower()] for key in found) != ["x_val", "y_val"]:
        raise ValueError(
            f"a validation split is one x_val and one y_val, but it holds {', '.join(found)}"
        )
    return names | {spellings[key.lower()]: key for key in found}


def _array(archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    try:
        return archive[name]
    except ValueError as error:
        hint = "; convert it with .astype(str) or numpy.stack" * ("allow_pickle" in str(error))
        raise ValueError(f"{name}: {error}{hint}") from None


def to_dataset(arrays: dict[str, np.ndarray]) -> Dataset:
    parts = [part for part in ("train", "test", "val") if f"x_{part}" in arrays]
    names = {part: _label_names(f"y_{part}", arrays[f"y_{part}"]) for part in parts}
    class_names = in_class_order(set(names["train"]))
    for part in parts:
        if strays := sorted(set(names[part]) - set(class_names)):
            raise ValueError(f"y_{part} has labels that y_train lacks: {', '.join(strays[:5])}")
    label_of = {name: label for label, name in enumerate(class_names)}

    def image_set(part: str) -> ImageSet:
        images = _to_uint8(f"x_{part}", _channels_last(f"x_{part}", arrays[f"x_{part}"]))
        if len(images) != len(names[part]):
            raise ValueError(f"{len(images)} images in x_{part}, {len(names[part])} in y_{part}")
        return ImageSet(images, np.array([label_of[name] for name in names[part]], dtype=np.int64))

    sets = {part: image_set(part) for part in parts}
    shapes = {part: each.images.shape[1:] for part, each in sets.items()}
    for part, shape in shapes.items():
        if shape != shapes["train"]:
            raise ValueError(f"x_train's images are {shapes['train']}, x_{part}'s {shape}")
    return Dataset(sets["train"], sets["test"], class_names, sets.get("val"))


def _label_names(name: str, labels: np.ndarray) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} has shape {labels.shape}; give one label per image, not one-hot")
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == np.rint(labels))).all():
            raise ValueError(f"{name} holds numbers that are not whole, so they are not classes")
        labels = labels.astype(np.int64)
    texts = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels.astype(str)
    names = np.char.strip(texts).tolist()
    if missing := _MISSING_LABELS.intersection(names):
        raise ValueError(f"{name} has images without a label: {min(missing)!r}")
    refuse_negative(name, set(names))
    return names


def _channels_last(name: str, images: np.ndarray) -> np.ndarray:
    if images.size == 0:
        raise ValueError(f"{name} is empty")
    layouts = [images, images.transpose(0, 2, 3, 1)] if images.ndim == 4 else [images[..., None]]
    for layout in layouts:
        if layout.shape[3:] in ((1,), (3,)) and min(layout.shape[1:3]) >= _SHORTEST_SIDE:
            return layout
    raise ValueError(
        f"{name} has shape {images.shape}; expected (N, H, W), (N, H, W, C) or (N, C, H, W), "
        f"with 1 or 3 channels and sides of at least {_SHORTEST_SIDE}"
    )


def _to_uint8(name: str, images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "buif":
        raise ValueError(f"{name} holds {images.dtype}, not numbers")
    low, high = images.min(), images.max()
    is_integer = images.dtype.kind in "ui"
    if not (low >= 0 and NEARLY_BLACK < float(high) * (1 if is_integer else 255) <= 255):
        raise ValueError(
            f"{name} holds {images.dtype} from {low:.4g} to {high:.4g}; expected integers that "
            "span 0 to 255 or floats that span 0 to 1, not normalised, since threat.eps is in "
            "pixel units"
        )
    pixels = images if is_integer else np.rint(images * np.float32(255))
    return np.ascontiguousarray(pixels, dtype=np.uint8)
