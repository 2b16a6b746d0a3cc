"""A user's own images: train/CLASS/*, test/CLASS/* and perhaps val/CLASS/*."""

from pathlib import Path

from arcl_tune.core.data.arrays import (
    NEARLY_BLACK,
    VALIDATION_NAMES,
    Dataset,
    ImageSet,
    in_class_order,
    refuse_negative,
)
from arcl_tune.core.data.decoding import Labelled, decode_dataset
from arcl_tune.core.data.files import image_files
from arcl_tune.errors import InputError


def read_folder(root: Path, image_size: int | None, with_validation: bool = False) -> Dataset:
    class_names = in_class_order(_class_folders(root / "train"))
    train, test = (_labelled(root, part, class_names) for part in ("train", "test"))
    data = decode_dataset("folder", root, train, test, class_names, image_size, as_displayed=True)
    parts = {"train": data.train, "test": data.test}
    if name := with_validation and _validation_folder(root):
        # Decoded apart, so that both splits share the rest. One training image sets the size.
        own = _labelled(root, name, class_names)
        parts[name] = decode_dataset(
            "folder", root, train[:1], own, class_names, image_size, as_displayed=True
        ).test
    is_grey = not _has_colour(data.train)
    for part, each in parts.items():
        if not any(image.max() > NEARLY_BLACK for image in each.images):
            raise InputError(
                f"{root / part}: no pixel exceeds {NEARLY_BLACK}; expected images that span "
                "0 to 255, since threat.eps is in pixel units"
            )
        if is_grey and part != "train" and _has_colour(each):
            raise InputError(
                f"{root}: every image in train is grey, but some in {part} have colour"
            )
    if is_grey:
        parts = {part: _one_channel(each) for part, each in parts.items()}
    return Dataset(parts["train"], parts["test"], class_names, parts[name] if name else None)


def _validation_folder(root: Path) -> str | None:
    found = sorted(path.name for path in root.iterdir() if path.name.lower() in VALIDATION_NAMES)
    if len(found) > 1:
        raise InputError(f"{root} has several validation folders, {' and '.join(found)}; keep one")
    return found[0] if found else None


def _labelled(root: Path, part: str, class_names: list[str]) -> Labelled:
    if unmatched := _class_folders(root / part) ^ set(class_names):
        raise InputError(f"{root}: not in both train and {part}: {', '.join(sorted(unmatched))}")
    return [
        (f"{part}/{name}/{file}", label)
        for label, name in enumerate(class_names)
        for file in _class_images(root / part / name)
    ]


def _class_folders(folder: Path) -> set[str]:
    names = {path.name for path in folder.glob("[!.]*") if path.is_dir()}
    if not names:
        raise InputError(
            f"no class folders in {folder}; expected train/CLASS/* and test/CLASS/*, "
            "and any validation split as val/CLASS/*"
        )
    if garbled := [name for name in names if name.encode(errors="ignore").decode() != name]:
        raise InputError(f"{folder}: the name {min(garbled)!a} is not UTF-8; rename that folder")
    refuse_negative(folder, names)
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
