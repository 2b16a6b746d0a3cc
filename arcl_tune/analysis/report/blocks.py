"""The blocks of a section: paragraphs, tables and plots. Each output format escapes their text."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from arcl_tune.analysis.differences import Differences, described
from arcl_tune.analysis.estimates import Interval, Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TableValue = str | int | float | Spread | Interval | None
TableRows = list[list[TableValue]]


class Label(str):
    """A heading or a cell that readers see in another form than programs do.

    The string itself goes into the CSV and the terminal. `printed` is for the page, LaTeX and
    Markdown. A heading's `levels` are those of its groups from the top, and then its own.
    """

    printed: str
    levels: tuple[str, ...]

    def __new__(cls, text: str, printed: str, levels: Sequence[str] = ()) -> "Label":
        label = super().__new__(cls, text)
        label.printed, label.levels = printed, tuple(levels) or (printed,)
        return label


@dataclass(frozen=True)
class Best(Spread):
    """A score that is the best of its kind or tied with the best, and is printed in bold."""


class Span(NamedTuple):
    """A cell of a table's header."""

    text: str
    start: int  # its first column
    width: int  # in columns
    is_group: bool  # whether it stands over further headings


@dataclass(frozen=True)
class Table:
    """A table on the page, which is also written as LaTeX, Markdown and CSV."""

    name: str  # of its files
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableValue]]
    digits: int = 1
    is_code: bool = False  # whether the last column holds commands
    titles: Mapping[int, str] = field(default_factory=dict)  # of blocks, by their first row

    @property
    def header(self) -> list[list[Span]]:
        return header_of(list(map(levels_of, self.columns)))

    @property
    def is_text(self) -> list[bool]:
        """Whether each column holds text, and so is aligned left."""
        return [any(isinstance(row[i], str) for row in self.rows) for i in range(len(self.columns))]


@dataclass(frozen=True)
class Plot:
    """A figure on the page, which is also written as PDF and PNG."""

    name: str  # of its files
    caption: str
    inches: tuple[float, float]
    draw: Callable[["Figure"], None]


class Code(str):
    """A paragraph of lines to type, which is shown as it is and never wrapped."""

    is_code = True


@dataclass(frozen=True)
class Folded:
    """Blocks that the page shows when the reader opens their title."""

    title: str
    blocks: Sequence[str | Table | Plot]


Block = str | Table | Plot  # a str is a paragraph


def cell_text(cell: TableValue, digits: int) -> str:
    """A value as text, such as '49.3 ± 1.3' or '+8.1 (−8.2 to 24.5)'."""

    def number(value: float, sign: str = "") -> str:
        return f"{value:{sign}z.{digits}f}".replace("-", "−")

    match cell:
        case Spread(mean, deviation):
            return number(mean) + ("" if deviation is None else f" ± {number(deviation)}")
        case Interval(mean, low, high):
            ends = "" if low is None or high is None else f" ({number(low)} to {number(high)})"
            return number(mean, "+") + ends
        case float():
            return number(cell)
    return "" if cell is None else str(cell)


def printed(cell: TableValue, digits: int = 1) -> str:
    """A value or a heading as readers see it."""
    return cell.printed if isinstance(cell, Label) else cell_text(cell, digits)


def levels_of(heading: str) -> tuple[str, ...]:
    return heading.levels if isinstance(heading, Label) else (heading,)


def header_of(columns: Sequence[tuple[str, ...]]) -> list[list[Span]]:
    """The rows of a header, from each column's levels. Neighbours share a common group."""
    depth = max(map(len, columns))
    padded = [("",) * (depth - len(levels)) + levels for levels in columns]
    rows: list[list[Span]] = []
    for level in range(1, depth):
        rows.append([])
        start = 0
        for above, members in itertools.groupby(levels[:level] for levels in padded):
            rows[-1].append(Span(above[-1], start, len(list(members)), is_group=bool(above[-1])))
            start += rows[-1][-1].width
    return [*rows, [Span(levels[-1], i, 1, is_group=False) for i, levels in enumerate(padded)]]


def settings_table(name: str, comparisons: Iterable[tuple[str, Differences]]) -> Table:
    caption = "The settings in which the sides differ, including those left at their defaults."
    rows = [[label, described(found)] for label, found in comparisons]
    return Table(f"{name}_settings", caption, ["comparison", "settings that differ"], rows)
