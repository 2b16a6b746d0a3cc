"""The entry point: errors and signals become messages and exit statuses."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from arcl_tune.cli.commands import app
from arcl_tune.errors import InputError, StudyError

_STOPS = (signal.SIGINT, signal.SIGTERM)
_REPEAT_SECONDS = 0.5


def main() -> None:
    # The collector would scan the libraries again and again as they load, and once more at the end.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    _replace_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with interruptible():
            app(prog_name="arcl-tune")
    except Interrupted as interruption:
        print("Stopped. Run the same command again to continue.", file=sys.stderr)
        sys.exit(128 + interruption.args[0])
    except (InputError, StudyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _replace_closed_streams() -> None:
    """Point each closed standard stream at the null device, before another file gets its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = Path(os.devnull).open(mode, errors="backslashreplace")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


class Interrupted(BaseException):
    """Ctrl-C or SIGTERM. Typer would give a KeyboardInterrupt status 130 whatever the signal."""


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise `Interrupted` on Ctrl-C or SIGTERM.

    Python drops an exception that is raised in a finaliser, so a timer raises it again until it is
    being handled.
    """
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
