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
    """The read-only array for `key`, which `write_npy` writes if the cache does not have it yet.

    `key` is any JSON value, and must cover everything that the array depends on.
    """
    folder = cache_root() / "decoded"
    digest = hashlib.sha256(json.dumps([_FORMAT, key]).encode()).hexdigest()[:24]
    path = folder / f"{name}-{digest}.npy"
    if (array := _mapped_if_complete(path)) is not None:
        return array
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # One lock and one staging file for all keys: a build overwrites what a killed one left.
        with (folder / f"{name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if _mapped_if_complete(path) is None:
                _publish(path, folder / f"{name}.partial", write_npy)
            return np.load(path, mmap_mode="r")
    except OSError as error:
        raise InputError(
            f"the decoded images cannot be stored in {folder}: {error}\n"
            "Set XDG_CACHE_HOME to a folder that is writable and has room."
        ) from None


def _mapped_if_complete(path: Path) -> np.ndarray | None:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, EOFError, ValueError):
        return None


def _publish(path: Path, staged: Path, write_npy: Callable[[BinaryIO], None]) -> None:
    """Write the array to `staged`, and rename that file to `path` once it is complete."""
    try:
        # Not through a memory map, which kills the process when the disk is full.
        with staged.open("wb") as output:
            write_npy(output)
            output.flush()
            os.fsync(output.fileno())
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
