"""Writes that a crash cannot tear, and locks that die with their process."""

import fcntl
import io
import os
import pickle
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from arcl_tune.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(f".{path.name}.*.partial"):
        leftover.unlink(missing_ok=True)
    # Its own name, since a worker that was cut off from the cluster may still be writing.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def save_tensors(path: Path, state: dict[str, Any]) -> None:
    """Through memory, since torch reports a full disk as an error of its own that hides it."""
    import torch

    torch.save(state, content := io.BytesIO())
    with replacing(path) as file:
        file.write(content.getbuffer())


def load_tensors(path: Path) -> dict[str, Any] | None:
    """None if the file is damaged. A failing disk or a lack of memory is no damage, and raises."""
    import torch

    content = path.read_bytes()
    try:
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch ignores the checksums
            return None
        return torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except (MemoryError, pickle.UnpicklingError):
        raise
    except Exception as error:  # a broken archive can raise nearly anything
        if "can't allocate memory" in str(error):
            raise
        return None


def load_model(path: Path) -> dict[str, Any]:
    """What a finished run kept, which only training it again could replace."""
    with suppress(FileNotFoundError, pickle.UnpicklingError):
        if (state := load_tensors(path)) is not None:
            return state
    raise InputError(
        f"{path} is {'damaged' if path.exists() else 'missing'}; restore it from a copy, or "
        "delete the run.json beside it and run the study again"
    )


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[TextIO]:
    """Without `wait`, raises BlockingIOError if the lock is held."""
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield file


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
