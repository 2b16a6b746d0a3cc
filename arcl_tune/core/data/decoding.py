"""Images to RGB arrays, decoded only once."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from arcl_tune.core.data.arrays import Dataset, ImageSet
from arcl_tune.core.data.cache import cache_root, cached_array
from arcl_tune.core.data.files import BadSource, file_stamps

Source = TypeVar("Source")
Labelled = list[tuple[str, int]]  # each image's path from the dataset's folder, and its label

_IMAGES_PER_JOB = 32
_MOST_THREADS = 8
_THUMBNAIL_BYTES = 10_000  # smaller files decode faster in one thread: the GIL is seldom released


def decode_dataset(
    name: str,
    root: Path,
    train: Labelled,
    test: Labelled,
    class_names: list[str],
    image_size: int | None,
    *,
    as_displayed: bool = False,
) -> Dataset:
    """With `as_displayed`, EXIF rotation is applied and transparent images are refused.

    The benchmarks go without: their published results come from the pixels as stored.
    """
    files, labels = zip(*train, *test, strict=True)
    stamps = file_stamps(root, files)

    def write_npy(stream: BinaryIO) -> None:
        shape = _decode(root / files[0], image_size, as_displayed).shape

        def decode(file: str) -> np.ndarray:
            pixels = _decode(root / file, image_size, as_displayed)
            if pixels.shape != shape:
                raise BadSource(
                    f"{root / file} is {pixels.shape[1]} × {pixels.shape[0]} but {root / files[0]} "
                    f"is {shape[1]} × {shape[0]}; set data.image_size to resize them all"
                )
            return pixels

        are_thumbnails = sum(size for _, size, *_ in stamps) < _THUMBNAIL_BYTES * len(files)
        threads = 1 if are_thumbnails else min(_MOST_THREADS, os.cpu_count() or 1)
        write_images(stream, root, files, decode, shape, threads)

    key = [image_size, as_displayed, labels, stamps]
    return split_at(len(train), cached_array(name, key, write_npy), labels, class_names)


def split_at(
    train_count: int, images: np.ndarray, labels: Sequence[int], class_names: list[str]
) -> Dataset:
    """By slices, which leave the images memory-mapped."""
    train, test = (
        ImageSet(images[rows], np.array(labels[rows], dtype=np.int64))
        for rows in (slice(train_count), slice(train_count, None))
    )
    return Dataset(train, test, class_names)


def write_images(
    stream: BinaryIO,
    root: Path,
    sources: Sequence[Source],
    decode: Callable[[Source], np.ndarray],
    shape: tuple[int, ...],
    threads: int = 1,
) -> None:
    """Write one .npy array of all the images, a few at a time."""
    print(f"Decoding {len(sources):,} images from {root} into {cache_root()}", file=sys.stderr)
    header = {"descr": "|u1", "fortran_order": False, "shape": (len(sources), *shape)}
    np.lib.format.write_array_header_1_0(stream, header)

    def job(start: int) -> bytes:
        batch = sources[start : start + _IMAGES_PER_JOB]
        return b"".join(decode(source).tobytes() for source in batch)

    pool = ThreadPoolExecutor(threads)
    try:
        stream.writelines(pool.map(job, range(0, len(sources), _IMAGES_PER_JOB)))
    finally:
        pool.shutdown(cancel_futures=True)


def resized(image: Image.Image, image_size: int | None) -> np.ndarray:
    if image_size:
        image = image.resize((image_size, image_size), Image.Resampling.BILINEAR)
    return np.asarray(image)


def _decode(path: Path, image_size: int | None, as_displayed: bool) -> np.ndarray:
    try:
        # Given a path, Pillow maps a TIFF into memory, and then scrambles a rotated one.
        with path.open("rb") as stream, Image.open(stream) as file:
            if file.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits per channel")
            # A camera's JPEG may hold a preview as its second picture.
            if as_displayed and getattr(file, "is_animated", False) and file.format != "MPO":
                raise ValueError("it has several pages or frames; save each as a file")
            if as_displayed and _has_transparent_pixels(file):
                raise ValueError("it has transparent pixels; flatten it onto a background")
            image = (ImageOps.exif_transpose(file) if as_displayed else file).convert("RGB")
    except UnidentifiedImageError:
        raise BadSource(f"cannot read {path}: it is damaged, or in an unknown format") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise BadSource(f"cannot read {path}: {error}") from None
    return resized(image, image_size)


def _has_transparent_pixels(image: Image.Image) -> bool:
    return image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255
