"""Safe access to a dataset's files: listing images, noticing changes, and reading pickles."""

import os
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from arcl_tune.errors import InputError

_JPEG = (".jfif", ".jp2", ".jpe", ".jpeg", ".jpg")
_READABLE = (*_JPEG, ".avif", ".bmp", ".gif", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
SUFFIXES = (*_READABLE, ".heic", ".heif", ".jxl")  # the last three are refused, not skipped

# The errors from a pickle that is damaged, or that holds something unexpected.
_WRONG_CONTENT = (AttributeError, LookupError, TypeError, ValueError)
PICKLE_ERRORS = (pickle.UnpicklingError, EOFError, OSError, *_WRONG_CONTENT)
_ALLOWED_IN_PICKLES = {
    "_codecs": ("encode",),
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.numeric": ("_frombuffer",),
}


class DatasetFileError(InputError):
    """A fault in the dataset's own files, as opposed to one in the cache."""


def image_files(folder: Path) -> list[str]:
    """The sorted relative paths of the images anywhere below a folder, without hidden files."""

    def walk(below: str) -> Iterator[str]:
        for entry in sorted(os.scandir(folder / below), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                yield from walk(f"{below}{entry.name}/")
            elif entry.name.lower().endswith(SUFFIXES):
                yield below + entry.name

    try:
        return list(walk("")) if folder.is_dir() else []
    except OSError as error:
        raise DatasetFileError(f"the folder {folder} cannot be listed: {error}") from None


def file_stamps(root: Path, files: Iterable[str]) -> list[tuple[str, int, int, int]]:
    """Each file's name, size, mtime and ctime. Moving the root changes none of them.

    The ctime is needed because archives set the mtime, so two different files can share it.
    """
    stamps = []
    for file in files:
        try:
            status = os.stat(f"{root}/{file}")  # noqa: PTH116 (a Path per image is far slower)
        except OSError as error:
            raise DatasetFileError(f"{root / file} cannot be read: {error.strerror}") from None
        stamps.append((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamps


def load_pickle(path: Path) -> Any:
    """Read a pickle of NumPy arrays, such as CIFAR's, without running any other code."""
    with path.open("rb") as file:
        return _ArrayUnpickler(file, encoding="bytes").load()


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that can import only what NumPy arrays are built from."""

    def find_class(self, module: str, name: str) -> Any:
        current_module = module.replace("numpy.core", "numpy._core")
        if name not in _ALLOWED_IN_PICKLES.get(current_module, ()):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not an array")
        return super().find_class(current_module, name)
