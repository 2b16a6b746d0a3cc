"""The entry point: errors and signals become messages and exit statuses."""

import sys

from arcl_tune.cli.commands import app
from arcl_tune.cli.interrupts import Interrupted, interruptible
from arcl_tune.errors import InputError, StudyError


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with interruptible():
            app(prog_name="arcl-tune")
    except Interrupted as interruption:
        print("Stopped. Run the same command to carry on.", file=sys.stderr)
        sys.exit(128 + interruption.args[0])
    except (InputError, StudyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
