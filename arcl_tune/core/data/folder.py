"""A user's own images: train/CLASS/* and test/CLASS/*."""

from pathlib import Path

from arcl_tune.core.data.arrays import Dataset, ImageSet, in_class_order
from arcl_tune.core.data.decoding import decode_dataset
from arcl_tune.core.data.files import SUFFIXES, image_files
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
    return _one_channel_if_grey(
        decode_dataset("folder", root, train, test, class_names, image_size, as_displayed=True)
    )


def _class_folders(folder: Path) -> set[str]:
    names = {path.name for path in folder.glob("[!.]*") if path.is_dir()}
    if not names:
        raise InputError(f"no class folders in {folder}; expected train/CLASS/* and test/CLASS/*")
    return names


def _class_images(folder: Path) -> list[str]:
    files = image_files(folder, follow_links=False)
    if not files:
        raise InputError(f"no images in {folder}; expected {', '.join(SUFFIXES)}")
    return files


def _one_channel_if_grey(dataset: Dataset) -> Dataset:
    parts = (dataset.train, dataset.test)
    if any((image != image[..., :1]).any() for part in parts for image in part.images):
        return dataset
    train, test = (ImageSet(part.images[..., :1], part.labels) for part in parts)
    return Dataset(train, test, dataset.class_names)
