"""A benchmark's index files, and the checks that the images match them."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path

from arcl_tune.core.data.files import BadSource, image_files

ByClass = dict[str, list[str]]  # each class's images, as paths from the dataset's folder

_MOST_NAMED = 5


def first_few(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _MOST_NAMED
    return ", ".join(ordered[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def refuse_any(fault: str, names: Iterable[str]) -> None:
    if culprits := first_few(names):
        raise BadSource(f"{fault}: {culprits}")


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def require_files(root: Path, files: Iterable[str]) -> None:
    refuse_any("absent", (file for file in files if not (root / file).is_file()))


def require_equal_classes(part: str, by_class: Mapping[str, Sized]) -> None:
    most = max(map(len, by_class.values()), default=0)
    if not most:
        raise BadSource(f"no images in {part}")
    refuse_any(
        f"classes with fewer than {most} images in {part}",
        (f"{name} ({len(images)})" for name, images in by_class.items() if len(images) < most),
    )


def read_index(path: Path, columns: int) -> list[list[str]]:
    """The first columns of a .csv file, or of any other whose columns are split by blanks."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        rows = list(csv.reader(lines) if path.suffix == ".csv" else map(str.split, lines))
    except (UnicodeError, csv.Error) as error:
        raise BadSource(f"cannot read {path.name}: {error}") from None
    refuse_any(
        f"lines of {path.name} with fewer than {columns} columns",
        (repr(" ".join(row)[:60]) for row in rows if len(row) < columns),
    )
    return [row[:columns] for row in rows]


def images_by_folder(root: Path, part: str) -> dict[tuple[str, str], str]:
    """Paths by file name and class folder, which is "" for an image outside any."""
    found = {}
    for file in image_files(root / part):
        *folders, name = file.split("/")
        found[name, "/".join(each for each in folders if each != "images")] = f"{part}/{file}"
    return found


def match_index(root: Path, part: str, index: str, rows: list[list[str]]) -> ByClass:
    """Find each (file name, class) of an index, lying flat or in its class's folder."""
    found = images_by_folder(root, part)
    paths = {(name, of): found.get((name, of)) or found.get((name, ""), "") for name, of in rows}
    refuse_any(
        f"listed in {index} but absent from {part}/",
        (f"{name} ({of})" for (name, of), path in paths.items() if not path),
    )
    refuse_any(f"listed twice in {index}", repeated(paths[name, of] for name, of in rows))
    # An index that was cut short shows only in the images that it leaves out.
    listed = paths.keys() | {(name, "") for name, _ in rows}
    refuse_any(f"not listed in {index}", (found[key] for key in found.keys() - listed))
    return grouped(paths)


def grouped(paths: Mapping[tuple[str, str], str]) -> ByClass:
    """From paths by (file name, class) to each class's paths in the order of their names."""
    by_class = defaultdict(list)
    for (_, class_name), path in sorted(paths.items()):
        by_class[class_name].append(path)
    return dict(by_class)
