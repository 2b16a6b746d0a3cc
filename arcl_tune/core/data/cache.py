"""Arrays that are built once, kept in the user's cache folder and shared by memory mapping."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from arcl_tune.errors import InputError

_FORMAT = 1  # raise it when the same files would decode to other arrays


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arcl-tune"


def cached_array(name: str, key: object, write_npy: Callable[[BinaryIO], None]) -> np.ndarray:
    """The read-only array for `key`, which must hold, as JSON, all that the array depends on."""
    folder = cache_root() / "decoded"
    digest = hashlib.sha256(json.dumps([_FORMAT, key]).encode()).hexdigest()[:24]
    path = folder / f"{name}-{digest}.npy"
    if (array := _mapped_if_whole(path)) is not None:
        return array
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # One lock and one staging file for all keys: a build overwrites what a killed one left.
        with (folder / f"{name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if _mapped_if_whole(path) is None:
                _publish(path, folder / f"{name}.partial", write_npy)
            return np.load(path, mmap_mode="r")
    except OSError as error:
        raise InputError(
            f"cannot keep the decoded images in {folder}: {error}\n"
            "Set XDG_CACHE_HOME to a folder that is writable and has room."
        ) from None


def _mapped_if_whole(path: Path) -> np.ndarray | None:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, EOFError, ValueError):
        return None


def _publish(path: Path, staged: Path, write_npy: Callable[[BinaryIO], None]) -> None:
    try:
        # A stream, since writing to a memory map on a full disk kills the process.
        with staged.open("wb") as stream:
            write_npy(stream)
            stream.flush()
            os.fsync(stream.fileno())
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
