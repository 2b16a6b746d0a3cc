"""The reader for a user's own images: train/CLASS/*, test/CLASS/* and perhaps val/CLASS/*."""

from functools import partial
from pathlib import Path

from arcl_tune.core.data import arrays
from arcl_tune.core.data.arrays import NEARLY_BLACK, VALIDATION_NAMES, Dataset, ImageSet
from arcl_tune.core.data.decoding import LabelledFiles, decode_splits
from arcl_tune.core.data.files import image_files
from arcl_tune.errors import InputError


def read_folder(root: Path, image_size: int | None, with_validation: bool) -> Dataset:
    """The images have three channels, or one if every training image is grey."""
    class_names = arrays.in_class_order(_class_folders(root / "train"))
    train, test = (_labelled_files(root, part, class_names) for part in ("train", "test"))
    decode = partial(decode_splits, "folder", root, size=image_size, as_displayed=True)
    parts: dict[str, ImageSet] = {}
    parts["train"], parts["test"] = decode(train, test)
    if name := with_validation and _validation_folder(root):
        # Decoded apart, so that runs with and without it share the rest of the cache.
        # One training image goes with it, to set the size.
        own = _labelled_files(root, name, class_names)
        _, parts[name] = decode(train[:1], own)
    is_grey = not _has_colour(parts["train"])
    for part, each in parts.items():
        if not any(image.max() > NEARLY_BLACK for image in each.images):
            raise InputError(
                f"{root / part}: no pixel exceeds {NEARLY_BLACK}, but threat.eps assumes images "
                "that span 0 to 255. Rescale the images."
            )
        if is_grey and part != "train" and _has_colour(each):
            raise InputError(
                f"{root}: every image in train is grey, but some in {part} have colour. "
                "Convert those images to grey."
            )
    if is_grey:
        parts = {part: ImageSet(each.images[..., :1], each.labels) for part, each in parts.items()}
    return Dataset(parts["train"], parts["test"], class_names, parts[name] if name else None)


def _validation_folder(root: Path) -> str | None:
    found = sorted(path.name for path in root.iterdir() if path.name.lower() in VALIDATION_NAMES)
    if len(found) > 1:
        raise InputError(f"{root} has several validation folders, {' and '.join(found)}. Keep one.")
    return found[0] if found else None


def _labelled_files(root: Path, part: str, class_names: list[str]) -> LabelledFiles:
    if unmatched := ", ".join(sorted(_class_folders(root / part) ^ set(class_names))):
        raise InputError(f"{root}: these classes are not in both train and {part}: {unmatched}.")
    files = []
    for label, name in enumerate(class_names):
        if not (found := image_files(root / part / name)):
            raise InputError(f"{root / part / name} has no image files, such as .png or .jpg.")
        files += [(f"{part}/{name}/{file}", label) for file in found]
    return files


def _class_folders(folder: Path) -> set[str]:
    names = {path.name for path in folder.glob("[!.]*") if path.is_dir()}
    if not names:
        raise InputError(
            f"there are no class folders in {folder}. Arrange the images as train/CLASS/* and "
            "test/CLASS/*, and any validation split as val/CLASS/*."
        )
    if garbled := [name for name in names if name.encode(errors="ignore").decode() != name]:
        raise InputError(f"{folder}: the name {min(garbled)!a} is not UTF-8. Rename that folder.")
    arrays.refuse_negative(folder, names)
    return names


def _has_colour(part: ImageSet) -> bool:
    return any((image != image[..., :1]).any() for image in part.images)
