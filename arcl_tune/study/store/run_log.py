"""A run's own log: what happened to the run, and what its plug-ins wrote."""

import os
import traceback
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from arcl_tune.study.store.files import write_atomically
from arcl_tune.study.store.records import RunRecord, describe_error, now

LOG = "run.log"
FULL_BYTES = 2**20
TAIL_BYTES = 2000  # of the plug-ins' output, which a full log keeps before each line of its own


class RunLog:
    """Appends to the log in a run's folder, within a `with` block. It never raises an OSError."""

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / LOG
        self._file: BinaryIO | None = None
        self._is_mid_line = False
        self._tail, self._left_out = b"", 0

    def __enter__(self) -> Self:
        with suppress(OSError):
            if self.path.is_file() and self.path.stat().st_nlink > 1:  # as `cp -l` leaves it
                write_atomically(self.path, self.path.read_bytes())
            self._file = self.path.open("ab", buffering=0)
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if error:
            self.note(f"Stopped by {type(error).__name__}.")
        self._write_tail()
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def note(self, text: str) -> None:
        """Write a line of arcl-tune's own, with the time."""
        self._write_tail()
        self._write_line(f"{now():%Y-%m-%d %H:%M:%S} UTC  {text}")

    def note_failure(self, subject: str, error: Exception) -> str:
        """Write an error with its traceback, and return the text that a record keeps of it."""
        text = describe_error(error)
        self.note(f"{subject} failed: {text}\n{''.join(traceback.format_exception(error))}")
        if not self.is_open:
            traceback.print_exception(error)
        return text

    def add_output(self, text: str) -> None:
        """Write what a plug-in has printed. A full log keeps only the end of that."""
        content = _encoded(text)
        if not self._tail and self._size() + len(content) <= FULL_BYTES:
            self._write(content)
            return
        self._left_out += max(0, len(self._tail) + len(content) - TAIL_BYTES)
        self._tail = (self._tail + content)[-TAIL_BYTES:]

    def add_log_of(self, run_folder: Path) -> None:
        """Append another run's log, if it has one."""
        self._write(_read(run_folder))

    def _write_tail(self) -> None:
        tail, left_out = self._tail, self._left_out
        self._tail, self._left_out = b"", 0
        if left_out:
            self._write_line(f"[The log is full, so {left_out:,} bytes of output are left out.]")
        self._write(tail.decode(errors="ignore").encode())

    def _write_line(self, text: str) -> None:
        self._write(_encoded(("\n" if self._is_mid_line else "") + text.rstrip("\n") + "\n"))

    def _write(self, content: bytes) -> None:
        if (file := self._file) and content:
            self._is_mid_line = not content.endswith(b"\n")
            with suppress(OSError, ValueError):  # a plug-in's thread may outlive the file
                file.write(content)

    def _size(self) -> int:
        with suppress(OSError, ValueError):
            return os.fstat(self._file.fileno()).st_size if self._file else 0
        return 0


def with_whereabouts(error: str, run_folder: Path, run: RunRecord) -> str:
    """An error of a run, with an indented line that says where its traceback or its log is."""
    log, lines = _read(run_folder), error.splitlines()
    if _encoded(f" failed: {error}\n") in log:
        lines.append(f"Traceback: {run_folder / LOG}")
    elif error == run.error and run.traceback:
        lines.append(f"Traceback: {run_folder / 'run.json'}")
    elif log:
        lines.append(f"Log: {run_folder / LOG}")
    return "\n    ".join(lines)


def _read(run_folder: Path) -> bytes:
    with suppress(OSError):
        return (run_folder / LOG).read_bytes() if (run_folder / LOG).is_file() else b""
    return b""


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
