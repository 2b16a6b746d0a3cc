"""What Ray's driver tells the command while it works, and the pipe that carries it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import TextIO


@dataclass(frozen=True)
class Placement:
    """Where the runs go. It is told before the first run, and again whenever it changes."""

    device: str  # as `hardware.describe` has it, or just "cpu"; several are joined with commas
    precision: str | None  # what `auto` stands for in this study
    runs_at_once: int
    nodes: int
    cpus: float  # of one run
    gpus: float


@dataclass(frozen=True)
class Notice:
    """A sentence for the user, such as that a node has joined."""

    text: str


Event = Placement | Notice
Listener = Callable[[Event], None]


def sending_to(pipe: TextIO) -> Listener:
    """The driver's end of the pipe. A notice is also printed, which puts it in the study's log."""

    def send(event: Event) -> None:
        with suppress(OSError):  # the command may be gone
            pipe.write(json.dumps(asdict(event)) + "\n")
            pipe.flush()
        if isinstance(event, Notice):
            with suppress(OSError):  # the log may lie on a full disk
                print(f"{datetime.now():%F %T} arcl-tune: {event.text}", flush=True)

    return send


def received(pipe: Iterable[str]) -> Iterator[Event]:
    """The command's end of the pipe: each event as it comes, until the driver ends."""
    for line in pipe:
        if line.endswith("\n"):  # or the driver was killed as it wrote
            fields = json.loads(line)
            yield Notice(**fields) if "text" in fields else Placement(**fields)
