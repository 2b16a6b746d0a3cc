"""CUB-200-2011, with its authors' split into training and test images."""

from pathlib import Path

from arcl_tune.core.data.arrays import Dataset, in_class_order, refuse_negative
from arcl_tune.core.data.decoding import Labelled, decode_dataset
from arcl_tune.core.data.files import BadSource, image_files
from arcl_tune.core.data.indexes import read_index, refuse_any, repeated, require_files
from arcl_tune.core.data.layout import Layout

_INDEXES = ("images.txt", "image_class_labels.txt", "train_test_split.txt")
_PARTS = {"1": "training", "0": "test"}
_LAYOUT = Layout(
    title="CUB-200",
    expected=f"CUB_200_2011/ with images/CLASS/*.jpg, {', '.join(_INDEXES)}",
    landmarks=_INDEXES,
    totals=(200, 5_994, 5_794),
)


def read_cub(root: Path, image_size: int | None) -> Dataset:
    return _LAYOUT.read(root, lambda folder: _read(folder, image_size or 224))


def _read(root: Path, image_size: int) -> Dataset:
    files, numbers, flags = _columns(root)
    refuse_negative(root / "image_class_labels.txt", numbers)
    folders = [_class_folder(file) for file in files]
    class_names = _class_names(root, set(zip(numbers, folders, strict=True)))
    present = set(image_files(root / "images"))
    refuse_any("listed in images.txt but absent from images/", set(files) - present)
    refuse_any("listed twice in images.txt", repeated(files))
    unlisted = {_class_folder(file) for file in present if "/" in file} - set(folders)
    refuse_any("class folders that images.txt does not list", unlisted)
    refuse_any("values other than 0 and 1 in train_test_split.txt", set(flags) - set(_PARTS))

    label_of = {name: label for label, name in enumerate(class_names)}
    parts: dict[str, Labelled] = {flag: [] for flag in _PARTS}
    for file, folder, flag in zip(files, folders, flags, strict=True):
        parts[flag].append((f"images/{file}", label_of[folder]))
    for flag, part in parts.items():
        seen = {class_names[label] for _, label in part}
        refuse_any(f"classes with no {_PARTS[flag]} image", set(class_names) - seen)
    return decode_dataset("cub", root, parts["1"], parts["0"], class_names, image_size)


def _columns(root: Path) -> list[list[str]]:
    """Every image's path, class number and training flag, joined on its id."""
    require_files(root, _INDEXES)
    tables = {file: read_index(root / file, 2) for file in _INDEXES}
    ids = {image_id for rows in tables.values() for image_id, _ in rows}
    if not ids:
        raise BadSource("images.txt is empty")
    columns = []
    for file, rows in tables.items():
        values = {row[0]: row[1] for row in rows}
        refuse_any(f"ids listed twice in {file}", repeated(image_id for image_id, _ in rows))
        refuse_any(f"ids in another index file but not in {file}", ids - set(values))
        columns.append([values[image_id] for image_id in in_class_order(ids)])
    return columns


def _class_folder(file: str) -> str:
    return file.partition("/")[0]


def _class_names(root: Path, numbered_folders: set[tuple[str, str]]) -> list[str]:
    folder_of = dict(numbered_folders)
    refuse_any(
        "class folders and the labels in image_class_labels.txt do not pair one to one",
        repeated(folder for _, folder in numbered_folders)
        or repeated(number for number, _ in numbered_folders),
    )
    if (root / "classes.txt").is_file():
        listed = {(number, name) for number, name in read_index(root / "classes.txt", 2)}
        refuse_any(
            "classes.txt and the other index files disagree on",
            {name for _, name in listed ^ numbered_folders},
        )
    return [folder_of[number] for number in in_class_order(set(folder_of))]
