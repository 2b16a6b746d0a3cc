"""Single values, read by the type that their key expects and never by YAML's guess."""

import math
import os
import re
from collections.abc import Collection
from pathlib import Path

from arcl_tune.errors import suggest

_DECIMAL = r"[+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NUMBER = re.compile(rf"({_DECIMAL})(?:\s*/\s*({_DECIMAL}))?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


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
    if text.lower() not in choices:
        raise ValueError(f"unknown value {text!r}; {suggest(text, choices)}")
    return text.lower()


def to_existing_path(text: str) -> str:
    """An absolute path, since Ray's workers start in another directory."""
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises on ~typo)
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return str(path)


def to_names(text: str) -> str:
    names = _split_list(text)
    if len(names) < 2:
        raise ValueError(f"{text!r} is not a list of classes")
    return ",".join(names)


def to_shares(text: str) -> str:
    shares = sorted(map(to_float, _split_list(text)))
    if not 0 < shares[0] <= shares[-1] < 1:
        raise ValueError("list shares of a task's epochs, between 0 and 1, such as [35/50, 45/50]")
    return ",".join(map(str, shares))


def _split_list(text: str) -> list[str]:
    """After --set, a list comes as text, with or without its brackets and quotes."""
    return [item.strip().strip("'\"") for item in text.strip("[]").split(",")]
