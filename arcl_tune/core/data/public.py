"""Readers for the public datasets, in the files that their authors distribute."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from arcl_tune.core.data.arrays import Dataset, ImageSet, numbered_classes
from arcl_tune.core.data.pickles import PICKLE_FAULTS, load_pickled_arrays
from arcl_tune.errors import InputError

IDX_FOLDERS = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST"}
_CIFAR_LAYOUTS = {
    "cifar10": ("cifar-10-batches-py", [f"data_batch_{n}" for n in range(1, 6)], "test_batch"),
    "cifar100": ("cifar-100-python", ["train"], "test"),
}


def read_digits() -> Dataset:
    """scikit-learn's 8 × 8 digits. Every fifth image of each class is the test split."""
    from sklearn.datasets import load_digits

    bundle = load_digits()
    pixels = np.rint(bundle.images * (255 / 16)).astype(np.uint8)
    whole = ImageSet(pixels[..., None], bundle.target.astype(np.int64))
    is_test = np.zeros(len(pixels), dtype=bool)
    for label in range(10):
        is_test[np.flatnonzero(whole.labels == label)[::5]] = True
    return Dataset(whole.take(~is_test), whole.take(is_test), numbered_classes(10))


def read_idx_dataset(name: str, root: Path) -> Dataset:
    def read(stem: str, dimensions: int) -> np.ndarray:
        folders = (root / IDX_FOLDERS[name] / "raw", root / "raw", root)
        paths = [folder / f"{stem}{suffix}" for folder in folders for suffix in ("", ".gz")]
        return _read_idx(_first_file(paths, name, root, f"{stem} or {stem}.gz"), dimensions)

    def image_set(prefix: str) -> ImageSet:
        images = read(f"{prefix}-images-idx3-ubyte", 3)
        labels = read(f"{prefix}-labels-idx1-ubyte", 1)
        if len(images) != len(labels):
            raise InputError(f"{root}: {prefix} has {len(images)} images but {len(labels)} labels")
        _check_labels(f"{root}: {prefix}", labels, 10)
        return ImageSet(images[..., None], labels.astype(np.int64))

    return Dataset(image_set("train"), image_set("t10k"), numbered_classes(10))


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=dimensions, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged or incomplete: {error}") from None


def read_cifar(name: str, root: Path) -> Dataset:
    folder, train_files, test_file = _CIFAR_LAYOUTS[name]
    label_key, classes = (b"labels", 10) if name == "cifar10" else (b"fine_labels", 100)

    def image_set(files: list[str]) -> ImageSet:
        images, labels = [], []
        for file in files:
            path = _first_file([root / folder / file, root / file], name, root, f"{folder}/{file}")
            try:
                batch = load_pickled_arrays(path)
                labels.append(np.asarray(batch[label_key], dtype=np.int64))
                images.append(batch[b"data"].reshape(len(labels[-1]), 3, 32, 32))
            except PICKLE_FAULTS as error:
                raise InputError(f"{path} is not a whole {name} batch: {error}") from None
            _check_labels(path, labels[-1], classes)
        channels_last = np.concatenate(images).transpose(0, 2, 3, 1)
        return ImageSet(np.ascontiguousarray(channels_last), np.concatenate(labels))

    return Dataset(image_set(train_files), image_set([test_file]), numbered_classes(classes))


def _check_labels(place: object, labels: np.ndarray, classes: int) -> None:
    if len(strays := labels[(labels < 0) | (labels >= classes)]):
        raise InputError(
            f"{place} has the label {strays[0]}, but the classes are 0 to {classes - 1}; "
            "remove any unlabelled images"
        )


def _first_file(paths: list[Path], name: str, root: Path, expected: str) -> Path:
    for path in paths:
        if path.is_file():
            return path
    raise InputError(
        f"{name} is missing or incomplete: expected {expected} in the folder {root}. "
        "Unpack the dataset there, or leave data.path out to download it."
    )
