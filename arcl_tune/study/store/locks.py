"""File locks, which end with their process, and the claim of one command on a study."""

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from arcl_tune.errors import InputError
from arcl_tune.study.store.folder import StudyFolder


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[TextIO]:
    """Hold a lock on a file. Without `wait`, a lock that is held raises BlockingIOError."""
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield file


def is_running(folder: StudyFolder) -> bool:
    """Whether some command has claimed the study."""
    try:
        with folder.lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except BlockingIOError:
        return True
    return False


@contextmanager
def claimed(folder: StudyFolder) -> Iterator[None]:
    """Hold a study's folder, so that no other command trains, attacks or diagnoses in it."""
    with ExitStack() as stack:
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locked(folder.lock, wait=False))
            except BlockingIOError:
                time.sleep(1)  # the holder may be `status`, or a killed driver still exiting
                stack.enter_context(locked(folder.lock, wait=False))
        except BlockingIOError:
            raise InputError(f"{folder.path} is in use by another arcl-tune command") from None
        except OSError as error:
            raise InputError(f"cannot use {folder.path} for the study: {error}") from None
        with locked(folder.ray_lock):
            pass  # a killed driver's Ray process holds this until its workers are gone
        shutil.rmtree(folder.positions, ignore_errors=True)  # a killed command's runs are waiting
        stack.callback(shutil.rmtree, folder.positions, ignore_errors=True)
        folder.restore_damaged_records()
        yield
