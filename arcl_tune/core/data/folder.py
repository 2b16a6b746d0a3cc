"""A user's own images: train/CLASS/* and test/CLASS/*."""

from pathlib import Path

from arcl_tune.core.data.arrays import NEARLY_BLACK, Dataset, ImageSet, in_class_order
from arcl_tune.core.data.decoding import decode_dataset
from arcl_tune.core.data.files import image_files
from arcl_tune.errors import InputError


def read_folder(root: Path, image_size: int | None) -> Dataset:
    classes = {part: _class_folders(root / part) for part in ("train", "test")}
    if unmatched := classes["train"] ^ classes["test"]:
        raise InputError(f"{root}: not in both train and test: {', '.join(sorted(unmatched))}")
    class_names = in_class_order(classes["train"])
    train, test = (
        [
            (f"{part}/{name}/{file}", label)
            for label, name in enumerate(class_names)
            for file in _class_images(root / part / name)
        ]
        for part in classes
    )
    data = decode_dataset("folder", root, train, test, class_names, image_size, as_displayed=True)
    for part, images in (("train", data.train.images), ("test", data.test.images)):
        if not any(image.max() > NEARLY_BLACK for image in images):
            raise InputError(
                f"{root / part}: no pixel exceeds {NEARLY_BLACK}; expected images that span "
                "0 to 255, since threat.eps is in pixel units"
            )
    if _has_colour(data.train):
        return data
    if _has_colour(data.test):
        raise InputError(f"{root}: every image in train is grey, but some in test have colour")
    return Dataset(_one_channel(data.train), _one_channel(data.test), class_names)


def _class_folders(folder: Path) -> set[str]:
    names = {path.name for path in folder.glob("[!.]*") if path.is_dir()}
    if not names:
        raise InputError(f"no class folders in {folder}; expected train/CLASS/* and test/CLASS/*")
    if garbled := [name for name in names if name.encode(errors="ignore").decode() != name]:
        raise InputError(f"{folder}: the name {min(garbled)!a} is not UTF-8; rename that folder")
    return names


def _class_images(folder: Path) -> list[str]:
    files = image_files(folder)
    if not files:
        raise InputError(f"no images in {folder}; expected files such as .png or .jpg")
    return files


def _has_colour(part: ImageSet) -> bool:
    return any((image != image[..., :1]).any() for image in part.images)


def _one_channel(part: ImageSet) -> ImageSet:
    return ImageSet(part.images[..., :1], part.labels)
