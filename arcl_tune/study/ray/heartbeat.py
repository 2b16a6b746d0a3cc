"""A worker's signs of life, as it gives them itself and as another process on its node sees them.

A process that is frozen, or that holds the GIL, can say nothing. So its use of the CPU, its stack
and its end are left to that other process.
"""

import faulthandler
import signal
import sys
import threading
import time
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import BaseModel

from arcl_tune.study.periodic import every
from arcl_tune.study.store.files import write_atomically, write_unsynced

BEAT_SECONDS = 2
_DUMP_SIGNAL, _DUMP_SECONDS = signal.SIGUSR2, 1
_WAITING_MODULES = {write_unsynced.__module__, "ray.tune.trainable.trainable_fn_utils"}


class Heartbeat(BaseModel):
    """A worker's process, and where its run's thread was last seen."""

    node_id: str
    pid: int
    thread: int
    native_thread: int  # the same thread, as the system numbers it
    stack: int = 0  # a checksum of its lines
    is_waiting: bool = False  # for the disk to take a file, or for Tune to take a result


class Usage(NamedTuple):
    """What a process and its descendants have used so far."""

    at: float  # by their node's clock
    cpu_seconds: float
    bytes_moved: int
    is_runnable: bool  # it has or awaits a core, or it awaits a disk, as when it is swapped out


def heartbeat_file(positions: Path, attempt: str) -> Path:
    return positions / f"{attempt}.heartbeat"


def read_heartbeat(file: Path) -> Heartbeat | None:
    with suppress(OSError, ValueError):
        return Heartbeat.model_validate_json(file.read_bytes())
    return None


@contextmanager
def beating(file: Path, node_id: str) -> Iterator[None]:
    """Keep the heartbeat of the calling thread in a file while the block runs."""
    threads = {"thread": threading.get_ident(), "native_thread": threading.get_native_id()}
    own = Heartbeat(node_id=node_id, pid=psutil.Process().pid, **threads)
    shown, dump_file = own, file.with_suffix(".stack")

    def beat() -> None:
        nonlocal shown
        if (heartbeat := _sampled(own)) != shown:
            with suppress(OSError):
                write_unsynced(file, heartbeat.model_dump_json())
                shown = heartbeat

    write_unsynced(file, own.model_dump_json())
    with dump_file.open("w") as dump:
        # With `chain`, the signal then ends the process. A call that it cut short must not return.
        faulthandler.register(_DUMP_SIGNAL, dump, chain=True)
        try:
            with every(BEAT_SECONDS, beat, "heartbeat"):
                yield
        finally:
            faulthandler.unregister(_DUMP_SIGNAL)
            for path in (file, dump_file):
                path.unlink(missing_ok=True)


def _sampled(heartbeat: Heartbeat) -> Heartbeat:
    frames = traceback.walk_stack(sys._current_frames()[heartbeat.thread])
    lines = [(frame.f_globals.get("__name__"), line) for frame, line in frames]
    stack = zlib.crc32(ascii(lines).encode())
    is_waiting = any(module in _WAITING_MODULES for module, _ in lines)
    return heartbeat.model_copy(update={"stack": stack, "is_waiting": is_waiting})


def usage_of(heartbeat: Heartbeat, file: Path) -> Usage:
    """Measure a worker on this node. There is no answer while the node cannot reach the disk."""
    with suppress(OSError):
        write_atomically(probe := file.with_suffix(".probe"), b"probe")
        probe.unlink()
    process, seconds, moved = psutil.Process(heartbeat.pid), 0.0, 0
    state = psutil.Process(heartbeat.native_thread).status() if psutil.LINUX else None
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            seconds += sum(each.cpu_times()[:4])  # with those of the children that have ended
            if psutil.LINUX:
                counts = each.io_counters()
                moved += counts.read_chars + counts.write_chars + counts.read_bytes
    is_runnable = state in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    return Usage(time.monotonic(), seconds, moved, is_runnable)


def end_worker(file: Path) -> str | None:
    """Kill a worker on this node, with its descendants, and return the stack of its run's thread.

    A frozen process gives no stack. The answer is None if the worker has left the run meanwhile.
    """
    if not (heartbeat := read_heartbeat(file)):
        return None
    process = psutil.Process(heartbeat.pid)
    family = [process, *process.children(recursive=True)]
    process.send_signal(_DUMP_SIGNAL)
    time.sleep(_DUMP_SECONDS)
    for each in family:
        with suppress(psutil.Error):
            each.kill()
    threads = file.with_suffix(".stack").read_text().split("\n\n")
    own = next((text for text in threads if f"{heartbeat.thread:016x}" in text), "")
    return own.partition("\n")[2]
