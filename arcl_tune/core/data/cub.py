"""The reader for CUB-200-2011, with its authors' split into training and test images."""

from pathlib import Path

from arcl_tune.core.data.arrays import Dataset, in_class_order, refuse_negative, repeated
from arcl_tune.core.data.decoding import LabelledFiles, decode_splits
from arcl_tune.core.data.files import DatasetFileError, image_files
from arcl_tune.core.data.layout import Layout, read_index, refuse_any, require_files

_INDEXES = ("images.txt", "image_class_labels.txt", "train_test_split.txt")
_PARTS = {"1": "training", "0": "test"}


def _read(root: Path, image_size: int | None) -> Dataset:
    files, numbers, flags = _columns(root)
    refuse_negative(root / "image_class_labels.txt", numbers)
    folders = [file.partition("/")[0] for file in files]
    class_names = _class_names(root, set(zip(numbers, folders, strict=True)))
    present = set(image_files(root / "images"))
    refuse_any("these images are in images.txt but absent from images/", set(files) - present)
    refuse_any("these images are listed twice in images.txt", repeated(files))
    unlisted = {file.partition("/")[0] for file in present if "/" in file} - set(folders)
    refuse_any("these class folders are not listed in images.txt", unlisted)
    refuse_any("train_test_split.txt has values other than 0 and 1", set(flags) - set(_PARTS))

    label_of = {name: label for label, name in enumerate(class_names)}
    parts: dict[str, LabelledFiles] = {flag: [] for flag in _PARTS}
    for file, folder, flag in zip(files, folders, flags, strict=True):
        parts[flag].append((f"images/{file}", label_of[folder]))
    for flag, part in parts.items():
        seen = {class_names[label] for _, label in part}
        refuse_any(f"these classes have no {_PARTS[flag]} image", set(class_names) - seen)
    splits = decode_splits("cub", root, parts["1"], parts["0"], image_size or 224)
    return Dataset(*splits, class_names)


def _columns(root: Path) -> list[list[str]]:
    """Every image's path, class number and training flag, joined on the image's id."""
    require_files(root, _INDEXES)
    tables = {file: read_index(root / file, 2) for file in _INDEXES}
    ids = {image_id for rows in tables.values() for image_id, _ in rows}
    if not ids:
        raise DatasetFileError("images.txt is empty.")
    columns = []
    for file, rows in tables.items():
        values = {row[0]: row[1] for row in rows}
        refuse_any(f"these ids are listed twice in {file}", repeated(row[0] for row in rows))
        refuse_any(f"these ids are in another index file but not in {file}", ids - set(values))
        columns.append([values[image_id] for image_id in in_class_order(ids)])
    return columns


def _class_names(root: Path, pairs: set[tuple[str, str]]) -> list[str]:
    """The class folders in the order of their numbers, given every (number, folder) pair."""
    shared = repeated(folder for _, folder in pairs) or repeated(number for number, _ in pairs)
    refuse_any("the class folders and image_class_labels.txt do not pair one to one", shared)
    if (root / "classes.txt").is_file():
        listed = {(number, name) for number, name in read_index(root / "classes.txt", 2)}
        disputed = {name for _, name in listed ^ pairs}
        refuse_any("classes.txt and the other index files disagree on these classes", disputed)
    folder_of = dict(pairs)
    return [folder_of[number] for number in in_class_order(set(folder_of))]


CUB = Layout(
    title="CUB-200",
    expected=f"CUB_200_2011/ with images/CLASS/*.jpg, {', '.join(_INDEXES)}",
    landmarks=_INDEXES,
    totals=(200, 5_994, 5_794),
    read_folder=_read,
)
