"""Atomic writes: a crash leaves the old file or the whole new one.

No file is ever changed in place, so studies can share one through a hard link.
"""

import os
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Write to a temporary file, and then move that file to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(f".{path.name}.*.partial"):
        leftover.unlink(missing_ok=True)
    # The name is unique, since a worker that was cut off from the cluster may still be writing.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_unsynced(path: Path, text: str) -> None:
    """Replace a file that no crash needs and that has one writer, without the slow sync."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(text)
    partial.replace(path)


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file a second name, or copy it where no hard link can be made."""
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        write_atomically(target, source.read_bytes())
