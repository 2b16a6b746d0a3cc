"""Decoding image files to RGB arrays, which are kept in the cache."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from arcl_tune.core.data.arrays import ImageSet
from arcl_tune.core.data.cache import cache_root, cached_array
from arcl_tune.core.data.files import DatasetFileError, file_stamps

_Source = TypeVar("_Source")
LabelledFiles = list[tuple[str, int]]
"""Each image's path from the dataset's folder, and its label."""

_IMAGES_PER_JOB = 32
_MOST_THREADS = 8
_THUMBNAIL_BYTES = 10_000  # smaller files decode faster in one thread: the GIL is seldom released


def decode_splits(
    name: str,
    root: Path,
    train: LabelledFiles,
    test: LabelledFiles,
    size: int | None,
    as_displayed: bool = False,
) -> tuple[ImageSet, ImageSet]:
    """Decode two splits of the dataset `name`, or take them from the cache.

    With `as_displayed`, EXIF rotation is applied, and transparent or animated images are refused.
    Public datasets are read without it, because published results use the pixels as stored.
    """
    files, labels = zip(*train, *test, strict=True)
    stamps = file_stamps(root, files)
    first_shape = functools.cache(lambda: _decode(root / files[0], size, as_displayed).shape)

    def decode(file: str) -> np.ndarray:
        pixels, shape = _decode(root / file, size, as_displayed), first_shape()
        if pixels.shape != shape:
            raise DatasetFileError(
                f"{root / file} is {pixels.shape[1]} × {pixels.shape[0]} but {root / files[0]} "
                f"is {shape[1]} × {shape[0]}. Set data.image_size to resize all the images."
            )
        return pixels

    are_thumbnails = sum(stamp[1] for stamp in stamps) < _THUMBNAIL_BYTES * len(files)
    threads = 1 if are_thumbnails else min(_MOST_THREADS, os.cpu_count() or 1)
    key = [size, as_displayed, labels, stamps]
    images = cached_array(name, key, lambda npy: write_images(npy, root, files, decode, threads))
    return ImageSet(images, np.array(labels, dtype=np.int64)).split_at(len(train))


def write_images(
    output: BinaryIO,
    root: Path,
    sources: Sequence[_Source],
    decode: Callable[[_Source], np.ndarray],
    threads: int = 1,
) -> None:
    """Decode every source, a few at a time, and write the images as one .npy array."""
    shape = (len(sources), *decode(sources[0]).shape)
    print(f"Decoding {len(sources):,} images from {root} into {cache_root()}", file=sys.stderr)
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(output, header)

    def job(start: int) -> bytes:
        return b"".join(decode(each).tobytes() for each in sources[start : start + _IMAGES_PER_JOB])

    pool = ThreadPoolExecutor(threads)
    try:
        output.writelines(pool.map(job, range(0, len(sources), _IMAGES_PER_JOB)))
    finally:
        pool.shutdown(cancel_futures=True)


def resized(image: Image.Image, size: int | None) -> np.ndarray:
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR) if size else image)


def _decode(path: Path, size: int | None, as_displayed: bool) -> np.ndarray:
    try:
        # Given a path, Pillow maps a TIFF into memory, and then scrambles a rotated one.
        with path.open("rb") as file, Image.open(file) as stored:
            if stored.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits per channel. Save it with 8 bits.")
            image = (_as_displayed(stored) if as_displayed else stored).convert("RGB")
    except UnidentifiedImageError:
        raise DatasetFileError(f"{path} is damaged, or is in an unknown format.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DatasetFileError(f"{path} cannot be read: {error}") from None
    return resized(image, size)


def _as_displayed(image: Image.Image) -> Image.Image:
    # A camera's JPEG (the format MPO) may hold a preview as its second picture.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise ValueError("it has several pages or frames. Save each one as a file of its own.")
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise ValueError("it has transparent pixels. Flatten it onto a background.")
    return ImageOps.exif_transpose(image)
