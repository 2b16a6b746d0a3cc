"""Single values, read by the type that their key expects and never by YAML's guess."""

import math
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from arcl_tune.errors import suggest

_DECIMAL = r"[+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NUMBER = re.compile(rf"({_DECIMAL})(?:\s*/\s*({_DECIMAL}))?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# A hyphen within a name. One between two digits is kept, since it tells 28-10 from 2-810.
_JOINT = re.compile(r"(?<=[a-z])-(?=[a-z\d])|(?<=\d)-(?=[a-z])")
_MAX_SEED = 2**32 - 1


def to_float(text: str) -> float:
    match = _NUMBER.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a number; write one like 0.5, 1e-3 or 8/255")
    divisor = float(match[2] or 1)
    if divisor == 0 or not math.isfinite(number := float(match[1]) / divisor):
        raise ValueError(f"{text!r} is not a finite number")
    return number + 0.0  # -0 and 0 must name the same run


def to_int(text: str) -> int:
    number = to_float(text)
    if not number.is_integer():
        raise ValueError(f"{text!r} is not a whole number")
    return int(number)


def to_bool(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"{text!r} is neither true nor false")
    return _BOOLEANS[text.lower()]


def to_choice(text: str, choices: Collection[str]) -> str:
    if (word := find_word(text, choices)) is None:
        raise ValueError(f"unknown value {text!r}; {suggest(text, choices)}")
    return word


def find_word(text: str, words: Collection[str]) -> str | None:
    """The one word that the text spells, as a paper may: DER++ is derpp, and X-DER is xder."""
    if text in words:
        return text
    alike = [word for word in words if _spelling(word) == _spelling(text)]
    return alike[0] if len(alike) == 1 else None


def _spelling(name: str) -> str:
    """A name without its case, its typography and what joins its parts."""
    plain = unicodedata.normalize("NFKC", name).lower().replace("++", "pp").replace("∞", "inf")
    return _JOINT.sub("", re.sub(r"[-_ \u2010-\u2015]", "-", plain))


def to_existing_path(text: str) -> str:
    """An absolute path, since Ray's workers start in another directory."""
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises on ~typo)
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return str(path)


def to_class_order(text: str) -> str:
    """A seed, or the names of the classes with commas."""
    if len(names := _split_list(text)) > 1:
        return ",".join(names)
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text!r} is neither a list of classes nor a whole number such as 1993")
    if not 0 <= (seed := to_int(text)) <= _MAX_SEED:
        raise ValueError(f"{text} is out of range: it must be from 0 to {_MAX_SEED}")
    return str(seed)


def to_tasks(text: str) -> int | str:
    """A number of equal tasks, or the sizes of two or more tasks with commas."""
    numbers = [to_int(item) for item in _split_list(text)]
    if min(numbers) < 1:
        subject = "it" if len(numbers) == 1 else "each task's number of classes"
        raise ValueError(f"{text} is out of range: {subject} must be greater than or equal to 1")
    if len(numbers) > 1:
        return ",".join(map(str, numbers))
    if text.startswith("["):
        raise ValueError(
            "a list gives the number of classes in each of two or more tasks; for a number of "
            f"equal tasks, write {numbers[0]} without brackets, and for all classes in one task, 1"
        )
    return numbers[0]


def to_shares(text: str) -> str:
    shares = sorted(map(to_float, _split_list(text)))
    if not 0 < shares[0] <= shares[-1] < 1:
        raise ValueError("list shares of a task's epochs, between 0 and 1, such as [35/50, 45/50]")
    return ",".join(map(str, shares))


def _split_list(text: str) -> list[str]:
    """After --set, a list comes as text, with or without its brackets and quotes."""
    return [item.strip().strip("'\"") for item in text.strip("[]").split(",")]
