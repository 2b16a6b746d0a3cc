"""The errors that arcl-tune raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A study file, option, dataset, plug-in or folder that cannot be used.

    The message names the cause. No stored result is lost, and a command exits with status 2.
    """


class StudyError(RuntimeError):
    """A study could not go on, for example because Ray stopped or the disk is full.

    The records are intact, and the same call resumes. A command exits with status 1.
    """


def suggest(word: str, valid: Iterable[str]) -> str:
    """Name the nearest valid word, or all of them when none is near."""
    names = list(valid)
    word = word.strip().lower()
    by_last_part = [name for name in names if name.replace("/", ".").split(".")[-1] == word]
    nearest = by_last_part or difflib.get_close_matches(word, names, n=1)
    if nearest:
        return f"did you mean {' or '.join(nearest)}?"
    return f"choose from {', '.join(names)}"
