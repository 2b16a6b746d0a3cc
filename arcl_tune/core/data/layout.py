"""Finding a benchmark's folder, and telling the user how it differs from the real one."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from arcl_tune.core.data.arrays import Dataset
from arcl_tune.core.data.files import BadSource
from arcl_tune.core.data.indexes import first_few
from arcl_tune.errors import InputError

_ARCHIVE_SUFFIXES = (".7z", ".gz", ".rar", ".tar", ".tgz", ".zip")


@dataclass(frozen=True)
class Layout:
    title: str
    expected: str
    landmarks: tuple[str, ...]  # the files by which its folder is recognised
    totals: tuple[int, int, int]  # classes, training images, test images

    def read(self, root: Path, read_folder: Callable[[Path], Dataset]) -> Dataset:
        folder = root
        try:
            folder = self._locate(root)
            dataset = read_folder(folder)
        except (BadSource, OSError) as error:
            raise InputError(
                f"{self.title} in {folder} is missing or incomplete: {error}\n"
                f"Expected {self.expected}.{_unpacking_hint(folder)}"
            ) from None
        totals = (len(dataset.class_names), len(dataset.train.labels), len(dataset.test.labels))
        if totals != self.totals:
            describe = "{} classes with {:,} training and {:,} test images".format
            print(
                f"Warning: {folder} holds {describe(*totals)}; "
                f"the real {self.title} has {describe(*self.totals)}",
                file=sys.stderr,
            )
        return dataset

    def _locate(self, root: Path) -> Path:
        if not root.is_dir():
            raise BadSource("there is no such folder")
        found = {
            folder: sum(os.access(folder / file, os.F_OK) for file in self.landmarks)
            for folder in (root, *root.glob("[!.]*"))
        }
        most = max(found.values())
        best = [folder for folder, count in found.items() if count == most]
        if root in best:
            return root
        if len(best) > 1:
            raise InputError(
                f"several folders in {root} look like {self.title}: "
                f"{first_few(folder.name for folder in best)}; set data.path to one of them"
            )
        return best[0]


def _unpacking_hint(folder: Path) -> str:
    paths = (folder, *folder.glob("[!.]*"))
    archives = [path.name for path in paths if path.suffix.lower() in _ARCHIVE_SUFFIXES]
    return f"\nIf it is still in an archive ({first_few(archives)}), unpack it." if archives else ""
