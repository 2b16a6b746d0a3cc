"""Digits, MNIST, Fashion-MNIST and CIFAR: the public datasets that need no `data.path`."""

import contextlib
import fcntl
import gzip
import http.client
import importlib.metadata
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

from arcl_tune.core.data.arrays import Dataset, ImageSet, numbered_classes
from arcl_tune.core.data.cache import cache_root
from arcl_tune.core.data.files import PICKLE_ERRORS, load_pickle
from arcl_tune.errors import InputError

_DIGITS_FILE = "sklearn/datasets/data/digits.csv.gz"
_TORCHVISION_NAMES = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
_CIFAR_FILES = {
    "cifar10": ("cifar-10-batches-py", [f"data_batch_{n}" for n in range(1, 6)], "test_batch"),
    "cifar100": ("cifar-100-python", ["train"], "test"),
}


def read_digits() -> Dataset:
    """scikit-learn's 8 × 8 digits. Every fifth image of each class is the test split."""
    # Importing scikit-learn would take a second, which is a hundred times as long as reading.
    file = importlib.metadata.distribution("scikit-learn").locate_file(_DIGITS_FILE)
    table = np.loadtxt(str(file), delimiter=",")
    pixels = np.rint(table[:, :-1] * (255 / 16)).astype(np.uint8)
    whole = ImageSet(pixels.reshape(-1, 8, 8, 1), table[:, -1].astype(np.int64))
    is_test = np.zeros(len(pixels), dtype=bool)
    for label in range(10):
        is_test[np.flatnonzero(whole.labels == label)[::5]] = True
    return Dataset(whole.take(~is_test), whole.take(is_test), numbered_classes(10))


def read_mnist(name: str, root: Path) -> Dataset:
    """MNIST or Fashion-MNIST, from the four IDX files."""

    def read(stem: str, dimensions: int) -> np.ndarray:
        folders = (root / _TORCHVISION_NAMES[name] / "raw", root / "raw", root)
        paths = [folder / f"{stem}{suffix}" for folder in folders for suffix in ("", ".gz")]
        path = _first_file(paths, name, root, f"{stem} or {stem}.gz")
        try:
            raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            shape = np.frombuffer(raw, ">u4", count=dimensions, offset=4)
            return np.frombuffer(raw, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise InputError(f"{path} is damaged or incomplete: {error}") from None

    def image_set(prefix: str) -> ImageSet:
        images = read(f"{prefix}-images-idx3-ubyte", 3)
        labels = read(f"{prefix}-labels-idx1-ubyte", 1)
        if len(images) != len(labels):
            raise InputError(f"{root}: {prefix} has {len(images)} images but {len(labels)} labels.")
        _check_labels(f"{root}: {prefix}", labels, 10)
        return ImageSet(images[..., None], labels.astype(np.int64))

    return Dataset(image_set("train"), image_set("t10k"), numbered_classes(10))


def read_cifar(name: str, root: Path) -> Dataset:
    """CIFAR-10 or CIFAR-100, from the pickled batches."""
    folder, train_files, test_file = _CIFAR_FILES[name]
    label_key, classes = (b"labels", 10) if name == "cifar10" else (b"fine_labels", 100)

    def image_set(files: list[str]) -> ImageSet:
        images, labels = [], []
        for file in files:
            path = _first_file([root / folder / file, root / file], name, root, f"{folder}/{file}")
            try:
                batch = load_pickle(path)
                labels.append(np.asarray(batch[label_key], dtype=np.int64))
                images.append(batch[b"data"].reshape(len(labels[-1]), 3, 32, 32))
            except PICKLE_ERRORS as error:
                raise InputError(f"{path} is not a complete {name} batch: {error}") from None
            _check_labels(path, labels[-1], classes)
        channels_last = np.concatenate(images).transpose(0, 2, 3, 1)
        return ImageSet(np.ascontiguousarray(channels_last), np.concatenate(labels))

    return Dataset(image_set(train_files), image_set([test_file]), numbered_classes(classes))


def download(name: str) -> Path:
    """The dataset's folder in the cache. It appears only when torchvision has fetched all of it."""
    folder = cache_root() / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Many Tune trials may start at once. One downloads, and the others wait for it.
        with (folder.parent / f".{name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                _fetch(name, folder)
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        raise InputError(
            f"{name} could not be downloaded: {error}\n"
            "If there is no network, set data.path to a folder that holds the dataset's files."
        ) from None
    return folder


def _fetch(name: str, folder: Path) -> None:
    from torchvision import datasets

    print(f"Downloading {name} to {folder}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch) / name
        with contextlib.redirect_stdout(sys.stderr):
            getattr(datasets, _TORCHVISION_NAMES[name])(str(staged), download=True)
        staged.rename(folder)


def _check_labels(place: object, labels: np.ndarray, classes: int) -> None:
    if len(strays := labels[(labels < 0) | (labels >= classes)]):
        raise InputError(
            f"{place} has the label {strays[0]}, but the classes are 0 to {classes - 1}. "
            "Remove any unlabelled images."
        )


def _first_file(paths: list[Path], name: str, root: Path, expected: str) -> Path:
    for path in paths:
        if path.is_file():
            return path
    raise InputError(
        f"{name} is missing or incomplete: the folder {root} has no {expected}. "
        "Unpack the dataset there, or leave data.path out to download the dataset."
    )
