"""The reader for a user's own images: train/CLASS/*, with test/CLASS/*, val/CLASS/* or both."""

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
    train = _labelled_files(root, "train", class_names)
    decode = partial(decode_splits, "folder", root, size=image_size, as_displayed=True)
    parts: dict[str, ImageSet] = {}
    if _subfolders(root / "test") or not _validation_folder(root):
        parts["train"], parts["test"] = decode(train, _labelled_files(root, "test", class_names))
    else:
        parts["train"], _ = decode(train, [])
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
    return Dataset(parts["train"], parts.get("test"), class_names, parts[name] if name else None)


def _validation_folder(root: Path) -> str | None:
    found = sorted(path.name for path in root.iterdir() if path.name.lower() in VALIDATION_NAMES)
    if len(found) > 1:
        raise InputError(f"{root} has several validation folders, {' and '.join(found)}. Keep one.")
    return found[0] if found else None


def _labelled_files(root: Path, part: str, class_names: list[str]) -> LabelledFiles:
    class_of = arrays.as_spelt_in(class_names, _class_folders(root / part))
    if unmatched := ", ".join(sorted(set(class_of.values()) ^ set(class_names))):
        raise InputError(f"{root}: these classes are not in both train and {part}: {unmatched}.")
    label_of = {name: label for label, name in enumerate(class_names)}
    files = []
    for label, name in sorted((label_of[of], name) for name, of in class_of.items()):
        if not (found := image_files(root / part / name)):
            raise InputError(f"{root / part / name} has no image files, such as .png or .jpg.")
        files += [(f"{part}/{name}/{file}", label) for file in found]
    return files


def _subfolders(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("[!.]*") if path.is_dir()}


def _class_folders(folder: Path) -> set[str]:
    if not (names := _subfolders(folder)):
        raise InputError(
            f"there are no class folders in {folder}. Arrange the images as train/CLASS/*, "
            "with test/CLASS/*, val/CLASS/* or both."
        )
    if garbled := [name for name in names if name.encode(errors="ignore").decode() != name]:
        raise InputError(f"{folder}: the name {min(garbled)!a} is not UTF-8. Rename that folder.")
    arrays.refuse_negative(folder, names)
    return names


def _has_colour(part: ImageSet) -> bool:
    return any((image != image[..., :1]).any() for image in part.images)
