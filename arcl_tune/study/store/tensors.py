"""Checkpoints and weights on disk. torch is imported late, since most commands never need it."""

import io
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from arcl_tune.errors import InputError
from arcl_tune.study.store.files import write_atomically

_IS_FOLDER = 0x10  # among the attributes of a zip entry


def save_tensors(path: Path, state: dict[str, Any]) -> None:
    """Write a state atomically. It goes through memory, since torch hides a full disk's error."""
    import torch

    torch.save(state, content := io.BytesIO())
    write_atomically(path, content.getbuffer())


def load_tensors(path: Path) -> dict[str, Any] | None:
    """Read a state, or return None if it is damaged. A failing disk or a lack of memory raises."""
    import torch

    content = path.read_bytes()
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        # torch ignores the checksums, and leaves an entry that is marked as a folder unread.
        if archive.testzip() or any(e.external_attr & _IS_FOLDER for e in archive.infolist()):
            return None
        return torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except (MemoryError, pickle.UnpicklingError):
        raise
    except Exception as error:  # a broken archive can raise nearly anything
        if "can't allocate memory" in str(error):
            raise
        return None


def load_trained_state(path: Path) -> dict[str, Any]:
    """Read the weights that a finished run kept. A missing or damaged file is an InputError."""
    with suppress(FileNotFoundError, pickle.UnpicklingError):
        if (state := load_tensors(path)) is not None:
            return state
    raise InputError(
        f"{path} is {'damaged' if path.exists() else 'missing'}; restore it from a copy, or "
        "delete the run.json beside it and run the study again"
    )
