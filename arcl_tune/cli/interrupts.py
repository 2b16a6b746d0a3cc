"""Ctrl-C and SIGTERM, as an exception that cannot get lost."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPS = (signal.SIGINT, signal.SIGTERM)
_REPEAT_SECONDS = 0.5


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Typer would turn into status 130 whatever the signal."""


@contextmanager
def interruptible() -> Iterator[None]:
    """Python drops what is raised in a finaliser, so it is raised again until it is on its way."""
    received = 0

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal received
        received = number
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler may send it twice
        signal.signal(signal.SIGALRM, repeat)
        signal.setitimer(signal.ITIMER_REAL, _REPEAT_SECONDS, _REPEAT_SECONDS)
        raise Interrupted(number)

    def repeat(number: int, frame: FrameType | None) -> None:
        handled = sys.exception()
        while handled and not isinstance(handled, Interrupted):
            handled = handled.__context__
        if not handled:
            raise Interrupted(received)

    for number in _STOPS:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in (*_STOPS, signal.SIGALRM):
            signal.signal(number, signal.SIG_IGN if received else signal.SIG_DFL)
        if received:  # a library may have turned it into an error of its own
            raise Interrupted(received)
