"""A user's own images: train/CLASS/* and test/CLASS/*."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from arcl_tune.core.data.arrays import Dataset, ImageSet, in_class_order
from arcl_tune.errors import InputError

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def read_folder(root: Path, image_size: int | None) -> Dataset:
    classes = {part: _class_folders(root / part) for part in ("train", "test")}
    if unmatched := classes["train"] ^ classes["test"]:
        raise InputError(f"{root}: not in both train and test: {', '.join(sorted(unmatched))}")
    class_names = in_class_order(classes["train"])
    files = {
        part: [
            (path, label)
            for label, name in enumerate(class_names)
            for path in _image_files(root / part / name)
        ]
        for part in classes
    }
    first = files["train"][0][0]
    shape = _decode(first, image_size).shape

    def image_set(part: str) -> ImageSet:
        images = np.empty((len(files[part]), *shape), dtype=np.uint8)
        for index, (path, _) in enumerate(files[part]):
            pixels = _decode(path, image_size)
            if pixels.shape != shape:
                raise InputError(
                    f"{path} is {pixels.shape[1]} × {pixels.shape[0]} but {first} is "
                    f"{shape[1]} × {shape[0]}; set data.image_size to resize them all"
                )
            images[index] = pixels
        return ImageSet(images, np.array([label for _, label in files[part]], dtype=np.int64))

    train, test = image_set("train"), image_set("test")
    if all((part.images == part.images[..., :1]).all() for part in (train, test)):
        train, test = (ImageSet(part.images[..., :1], part.labels) for part in (train, test))
    return Dataset(train, test, class_names)


def _class_folders(folder: Path) -> set[str]:
    names = {path.name for path in folder.glob("[!.]*") if path.is_dir()}
    if not names:
        raise InputError(f"no class folders in {folder}; expected train/CLASS/* and test/CLASS/*")
    return names


def _image_files(folder: Path) -> list[Path]:
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not files:
        raise InputError(f"no images in {folder}; expected {', '.join(_SUFFIXES)}")
    return files


def _decode(path: Path, image_size: int | None) -> np.ndarray:
    try:
        with Image.open(path) as file:
            if file.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits per channel")
            if file.has_transparency_data and np.asarray(file.convert("RGBA"))[..., 3].min() < 255:
                raise ValueError("it has transparent pixels; flatten it onto a background")
            image = ImageOps.exif_transpose(file).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if image_size:
        image = image.resize((image_size, image_size), Image.Resampling.BILINEAR)
    return np.asarray(image)
