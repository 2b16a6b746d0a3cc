"""A dataset's source files: listing them, and noticing when they change."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from arcl_tune.errors import InputError

_JPEG = (".jfif", ".jp2", ".jpe", ".jpeg", ".jpg")
_READABLE = (*_JPEG, ".avif", ".bmp", ".gif", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
SUFFIXES = (*_READABLE, ".heic", ".heif", ".jxl")  # to be refused, rather than left out unseen


class BadSource(InputError):
    """A fault in the dataset's own files, as opposed to one in the cache."""


def image_files(folder: Path) -> list[str]:
    """The sorted relative paths of the images anywhere below a folder, without stray files."""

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
        raise BadSource(f"cannot list {folder}: {error}") from None


def file_stamps(root: Path, files: Iterable[str]) -> list[tuple[str, int, int, int]]:
    """Each file's name, size and times of change. Moving the root alters none of them.

    Archives set the first time, so two folders can share it. Only the system sets the second.
    """
    stamps = []
    for file in files:
        try:
            status = os.stat(f"{root}/{file}")  # noqa: PTH116 (a Path per image is far slower)
        except OSError as error:
            raise BadSource(f"cannot read {root / file}: {error.strerror}") from None
        stamps.append((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamps
