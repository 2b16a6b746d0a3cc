"""The folder of a public dataset of image files: finding it, and checking it against its index."""

import csv
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from pathlib import Path

from arcl_tune.core.data.arrays import Dataset, first_few, repeated
from arcl_tune.core.data.files import DatasetFileError, image_files
from arcl_tune.errors import InputError

ByClass = dict[str, list[str]]
"""Each class's images, as paths from the dataset's folder."""

_ARCHIVE_SUFFIXES = (".7z", ".gz", ".rar", ".tar", ".tgz", ".zip")


@dataclass(frozen=True)
class Layout:
    """What the folder of one dataset should hold, and the function that reads such a folder."""

    title: str
    expected: str  # the layout in words, for error messages
    landmarks: tuple[str, ...]  # the files by which the folder is recognised
    totals: tuple[int, int, int]  # classes, training images, test images
    read_folder: Callable[[Path, int | None], Dataset]  # takes the folder and data.image_size

    def read(self, root: Path, image_size: int | None) -> Dataset:
        """Read `root` or a folder in it. Warn if the dataset is not of the real one's size."""
        folder = root
        try:
            folder = self._locate(root)
            dataset = self.read_folder(folder, image_size)
        except (DatasetFileError, OSError) as error:
            paths = (folder, *folder.glob("[!.]*"))
            packed = first_few(p.name for p in paths if p.suffix.lower() in _ARCHIVE_SUFFIXES)
            hint = f"\nIf the data is still in an archive ({packed}), unpack it." if packed else ""
            raise InputError(
                f"{self.title} in {folder} is missing or incomplete: {error}\n"
                f"The expected layout is {self.expected}.{hint}"
            ) from None
        sizes = (len(part.labels) for part in (dataset.train, dataset.test) if part)
        totals = (len(dataset.class_names), *sizes)
        if totals != self.totals:
            describe = "{} classes with {:,} training and {:,} test images".format
            real = f"The real {self.title} has {describe(*self.totals)}."
            print(f"Warning: {folder} holds {describe(*totals)}. {real}", file=sys.stderr)
        return dataset

    def _locate(self, root: Path) -> Path:
        """The folder with the most landmarks, among `root` and the folders in it."""
        if not root.is_dir():
            raise DatasetFileError("there is no such folder.")
        found = {
            folder: sum(os.access(folder / file, os.F_OK) for file in self.landmarks)
            for folder in (root, *root.glob("[!.]*"))
        }
        most = max(found.values())
        best = [folder for folder, count in found.items() if count == most]
        if len(best) > 1 and root not in best:
            raise InputError(
                f"several folders in {root} look like {self.title}: "
                f"{first_few(folder.name for folder in best)}. Set data.path to one of them."
            )
        return best[0]


def refuse_any(fault: str, names: Iterable[str]) -> None:
    """Raise an error that states the fault and lists the names, if there are any."""
    if culprits := first_few(names):
        raise DatasetFileError(f"{fault}: {culprits}")


def require_files(root: Path, files: Iterable[str]) -> None:
    refuse_any("these files are absent", (file for file in files if not (root / file).is_file()))


def require_equal_classes(part: str, by_class: Mapping[str, Sized]) -> None:
    most = max(map(len, by_class.values()), default=0)
    if not most:
        raise DatasetFileError(f"there are no images in {part}.")
    short = (f"{name} ({len(images)})" for name, images in by_class.items() if len(images) < most)
    refuse_any(f"these classes have fewer than {most} images in {part}", short)


def read_index(path: Path, columns: int) -> list[list[str]]:
    """The first columns of a .csv file, or of any other file whose columns are split by blanks."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        rows = list(csv.reader(lines) if path.suffix == ".csv" else map(str.split, lines))
    except (UnicodeError, csv.Error) as error:
        raise DatasetFileError(f"{path.name} cannot be read: {error}") from None
    short = (repr(" ".join(row)[:60]) for row in rows if len(row) < columns)
    refuse_any(f"these lines of {path.name} have fewer than {columns} columns", short)
    return [row[:columns] for row in rows]


def images_by_folder(root: Path, part: str) -> dict[tuple[str, str], str]:
    """Paths by (file name, class folder). The folder is "" for an image outside any class."""
    found = {}
    for file in image_files(root / part):
        *folders, name = file.split("/")
        found[name, "/".join(each for each in folders if each != "images")] = f"{part}/{file}"
    return found


def match_index(root: Path, part: str, index: str, rows: list[list[str]]) -> ByClass:
    """Find the image for each (file name, class) of an index, in `part` or its class's folder."""
    found = images_by_folder(root, part)
    paths = {(name, of): found.get((name, of)) or found.get((name, ""), "") for name, of in rows}
    absent = (f"{name} ({of})" for (name, of), path in paths.items() if not path)
    refuse_any(f"these images are listed in {index} but absent from {part}/", absent)
    refuse_any(f"these images are listed twice in {index}", repeated(paths[n, c] for n, c in rows))
    # An index that was cut short shows only in the images that it leaves out.
    unlisted = found.keys() - paths.keys() - {(name, "") for name, _ in rows}
    refuse_any(f"these images are not listed in {index}", (found[key] for key in unlisted))
    return grouped(paths)


def grouped(paths: Mapping[tuple[str, str], str]) -> ByClass:
    """Group paths by class, each class in the order of its file names."""
    by_class: ByClass = {}
    for (_, class_name), path in sorted(paths.items()):
        by_class.setdefault(class_name, []).append(path)
    return by_class
