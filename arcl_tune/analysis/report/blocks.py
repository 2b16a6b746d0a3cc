"""What a section is made of. All text is plain; each output format escapes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from arcl_tune.analysis.estimates import Interval, Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TableValue = str | int | float | Spread | Interval | None


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableValue]]
    digits: int = 2
    is_code: bool = False  # whether the last column holds commands


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    caption: str
    inches: tuple[float, float]
    draw: Callable[["Figure"], None]


@dataclass(frozen=True)
class PageSection:
    title: str
    blocks: Sequence[str | Table | Plot] = field(default_factory=list)  # a str is a paragraph
