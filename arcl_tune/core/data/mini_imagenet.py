"""The reader for miniImageNet. Its three splits divide the classes, so they are pooled."""

import functools
import os
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image

from arcl_tune.core.data import layout
from arcl_tune.core.data.arrays import Dataset, ImageSet, repeated
from arcl_tune.core.data.cache import cached_array
from arcl_tune.core.data.decoding import decode_splits, resized, write_images
from arcl_tune.core.data.files import PICKLE_ERRORS, DatasetFileError, file_stamps, load_pickle

_Item = TypeVar("_Item")

_TABLES = ("train.csv", "val.csv", "test.csv")
_PICKLES = tuple(f"mini-imagenet-cache-{split}.pkl" for split in ("train", "val", "test"))
_OTHER_VAL_PICKLE = "mini-imagenet-cache-validation.pkl"


def _read(root: Path, image_size: int | None) -> Dataset:
    size = image_size or 84
    has_images = (root / "images").is_dir() and any((root / file).exists() for file in _TABLES)
    if not has_images and any((root / file).exists() for file in _PICKLES):
        return _read_pickles(root, size)
    layout.require_files(root, _TABLES)
    lines = [row for file in _TABLES for row in layout.read_index(root / file, 2)]
    rows = [row for row in lines if row != ["filename", "label"]]
    by_class = layout.match_index(root, "images", "the .csv files", rows)
    train, test = _split("images/", by_class)
    return Dataset(*decode_splits("mini_imagenet", root, train, test, size), sorted(by_class))


def _split(part: str, by_class: dict[str, list[_Item]]) -> list[list[tuple[_Item, int]]]:
    """The first five sixths of each class's items, and then the rest, each with its label."""
    layout.require_equal_classes(part, by_class)
    classes = [by_class[wnid] for wnid in sorted(by_class)]
    train_count = len(classes[0]) * 5 // 6
    if not train_count:
        raise DatasetFileError("one image per class is too few for both training and testing.")
    return [
        [(item, label) for label, items in enumerate(classes) for item in items[rows]]
        for rows in (slice(train_count), slice(train_count, None))
    ]


def _read_pickles(root: Path, image_size: int) -> Dataset:
    files = list(_PICKLES)
    if not (root / files[1]).exists() and (root / _OTHER_VAL_PICKLE).exists():
        files[1] = _OTHER_VAL_PICKLE
    layout.require_files(root, files)
    stamps = file_stamps(root, files)
    unpickled = functools.cache(lambda: _pooled_pickles(root, files))

    def write_wnids(output: BinaryIO) -> None:
        np.save(output, [wnid for wnid, images in unpickled().items() for _ in images])

    # The classes are cached as well, so that a later read opens no pickle.
    rows_by_class: dict[str, list[int]] = {}
    for row, wnid in enumerate(cached_array("mini_imagenet-wnids", stamps, write_wnids).tolist()):
        rows_by_class.setdefault(wnid, []).append(row)
    train, test = _split("the .pkl files", rows_by_class)
    rows, labels = zip(*train, *test, strict=True)

    def write_pixels(output: BinaryIO) -> None:
        pooled = [image for images in unpickled().values() for image in images]
        write_images(output, root, rows, lambda r: resized(Image.fromarray(pooled[r]), image_size))

    images = cached_array("mini_imagenet", [image_size, stamps], write_pixels)
    splits = ImageSet(images, np.array(labels, dtype=np.int64)).split_at(len(train))
    return Dataset(*splits, sorted(rows_by_class))


def _pooled_pickles(root: Path, files: list[str]) -> dict[str, list[np.ndarray]]:
    """Each class's images, from all three files."""
    classes = [entry for file in files for entry in _pickled_classes(root / file)]
    layout.refuse_any("these classes are in two .pkl files", repeated(wnid for wnid, _ in classes))
    layout.refuse_any("these classes have no images", (wnid for wnid, held in classes if not held))
    return dict(classes)


def _pickled_classes(path: Path) -> list[tuple[str, list[np.ndarray]]]:
    try:
        # Names are bytes in the copies that Python 2 wrote.
        content = {os.fsdecode(key): value for key, value in load_pickle(path).items()}
        images, classes = content["image_data"], content["class_dict"]
        if images.dtype != np.uint8 or images.shape[3:] != (3,):
            raise ValueError(f"image_data is {images.dtype} {images.shape}, not uint8 (N, H, W, 3)")
        if sorted(row for rows in classes.values() for row in rows) != list(range(len(images))):
            raise ValueError(f"class_dict does not list each of the {len(images)} images once")
        return [(os.fsdecode(c), [images[row] for row in sorted(classes[c])]) for c in classes]
    except PICKLE_ERRORS as error:
        fault = f"image_data and class_dict cannot be read from {path.name}: {error}"
        raise DatasetFileError(fault) from None


MINI_IMAGENET = layout.Layout(
    title="miniImageNet",
    expected="a folder with images/ (flat, or a folder per wnid), train.csv, val.csv and test.csv "
    "(filename,label), or one with mini-imagenet-cache-{train,val,test}.pkl",
    landmarks=_TABLES + _PICKLES,
    totals=(100, 50_000, 10_000),
    read_folder=_read,
)
