"""The blocks of a section: paragraphs, tables and plots. Each output format escapes their text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from arcl_tune.analysis.differences import Differences, described
from arcl_tune.analysis.estimates import Interval, Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TableValue = str | int | float | Spread | Interval | None
TableRows = list[list[TableValue]]


@dataclass(frozen=True)
class Table:
    """A table on the page, which is also written as LaTeX, Markdown and CSV."""

    name: str  # of its files
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableValue]]
    digits: int = 2
    is_code: bool = False  # whether the last column holds commands
    fits_page: bool = False  # whether its LaTeX is narrowed to the width of a page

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


def settings_table(name: str, comparisons: Iterable[tuple[str, Differences]]) -> Table:
    caption = "The settings in which the sides differ, including those left at their defaults."
    rows = [[label, described(found)] for label, found in comparisons]
    return Table(f"{name}_settings", caption, ["comparison", "settings that differ"], rows)
