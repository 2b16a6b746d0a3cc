"""miniImageNet. Its three splits divide the classes, so they are pooled and split by image."""

import functools
import os
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image

from arcl_tune.core.data import indexes
from arcl_tune.core.data.arrays import Dataset
from arcl_tune.core.data.cache import cached_array
from arcl_tune.core.data.decoding import decode_dataset, resized, split_at, write_images
from arcl_tune.core.data.files import BadSource, file_stamps
from arcl_tune.core.data.layout import Layout
from arcl_tune.core.data.pickles import PICKLE_FAULTS, load_pickled_arrays

Item = TypeVar("Item")

_TABLES = ("train.csv", "val.csv", "test.csv")
_PICKLES = tuple(f"mini-imagenet-cache-{split}.pkl" for split in ("train", "val", "test"))
_LAYOUT = Layout(
    title="miniImageNet",
    expected="a folder with images/ (flat, or a folder per wnid), train.csv, val.csv and test.csv "
    "(filename,label), or one with mini-imagenet-cache-{train,val,test}.pkl",
    landmarks=_TABLES + _PICKLES,
    totals=(100, 50_000, 10_000),
)


def read_mini_imagenet(root: Path, image_size: int | None) -> Dataset:
    return _LAYOUT.read(root, lambda folder: _read(folder, image_size or 84))


def _read(root: Path, image_size: int) -> Dataset:
    has_images = (root / "images").is_dir() and any((root / file).exists() for file in _TABLES)
    if not has_images and any((root / file).exists() for file in _PICKLES):
        return _read_pickles(root, image_size)
    indexes.require_files(root, _TABLES)
    rows = [
        row
        for file in _TABLES
        for row in indexes.read_index(root / file, 2)
        if row != ["filename", "label"]
    ]
    by_class = indexes.match_index(root, "images", "the .csv files", rows)
    train, test = _split("images/", by_class)
    return decode_dataset("mini_imagenet", root, train, test, sorted(by_class), image_size)


def _split(part: str, by_class: dict[str, list[Item]]) -> list[list[tuple[Item, int]]]:
    """The first five sixths of each class, then the rest, with their labels."""
    indexes.require_equal_classes(part, by_class)
    classes = [by_class[wnid] for wnid in sorted(by_class)]
    train_count = len(classes[0]) * 5 // 6
    if not train_count:
        raise BadSource("one image per class is too few for both training and testing")
    return [
        [(item, label) for label, items in enumerate(classes) for item in items[rows]]
        for rows in (slice(train_count), slice(train_count, None))
    ]


def _read_pickles(root: Path, image_size: int) -> Dataset:
    indexes.require_files(root, _PICKLES)
    stamps = file_stamps(root, _PICKLES)
    unpickled = functools.cache(lambda: _pooled_pickles(root))

    def write_wnids(stream: BinaryIO) -> None:
        np.save(stream, [wnid for wnid, images in unpickled().items() for _ in images])

    # The classes are cached as well, so that a later read opens no pickle.
    rows_by_class: dict[str, list[int]] = {}
    for row, wnid in enumerate(cached_array("mini_imagenet-wnids", stamps, write_wnids).tolist()):
        rows_by_class.setdefault(wnid, []).append(row)
    train, test = _split("the .pkl files", rows_by_class)
    rows, labels = zip(*train, *test, strict=True)

    def write_pixels(stream: BinaryIO) -> None:
        pooled = [image for images in unpickled().values() for image in images]

        def decode(row: int) -> np.ndarray:
            return resized(Image.fromarray(pooled[row]), image_size)

        write_images(stream, root, rows, decode, (image_size, image_size, 3))

    images = cached_array("mini_imagenet", [image_size, stamps], write_pixels)
    return split_at(len(train), images, labels, sorted(rows_by_class))


def _pooled_pickles(root: Path) -> dict[str, list[np.ndarray]]:
    classes = [entry for file in _PICKLES for entry in _pickled_classes(root / file)]
    indexes.refuse_any("classes in two .pkl files", indexes.repeated(wnid for wnid, _ in classes))
    indexes.refuse_any("classes with no images", (wnid for wnid, images in classes if not images))
    return dict(classes)


def _pickled_classes(path: Path) -> list[tuple[str, list[np.ndarray]]]:
    try:
        # Names are bytes in the copies that Python 2 wrote.
        content = {os.fsdecode(key): value for key, value in load_pickled_arrays(path).items()}
        images, classes = content["image_data"], content["class_dict"]
        if images.dtype != np.uint8 or images.shape[3:] != (3,):
            raise ValueError(f"image_data is {images.dtype} {images.shape}, not uint8 (N, H, W, 3)")
        if sorted(row for rows in classes.values() for row in rows) != list(range(len(images))):
            raise ValueError(f"class_dict does not list each of the {len(images)} images once")
        return [
            (os.fsdecode(wnid), [images[row] for row in sorted(rows)])
            for wnid, rows in classes.items()
        ]
    except PICKLE_FAULTS as error:
        raise BadSource(f"cannot read image_data and class_dict in {path.name}: {error}") from None
