"""Counts, durations and short lists, as every layer's messages write them."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

_LINES_SHOWN = 10


def counted(count: int, noun: str) -> str:
    """'1 run' or '2 runs'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def first_lines(items: Iterable[str]) -> Iterator[str]:
    """The first few items, indented, and a count of the rest."""
    lines = list(items)
    yield from (f"  {line}" for line in lines[:_LINES_SHOWN])
    if len(lines) > _LINES_SHOWN:
        yield f"  and {len(lines) - _LINES_SHOWN} more"
