"""The entry point: errors and signals become messages and exit statuses."""

import signal
import sys
from types import FrameType

from arcl_tune.cli.commands import app
from arcl_tune.errors import InputError, StudyError


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Typer would turn into status 130 whatever the signal."""


def _interrupt(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler may send it twice
    raise Interrupted(number)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app(prog_name="arcl-tune")
    except Interrupted as interruption:
        print("Stopped. Run the same command to carry on.", file=sys.stderr)
        sys.exit(128 + interruption.args[0])
    except (InputError, StudyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
