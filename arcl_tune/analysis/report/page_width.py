"""Break a table's cells into lines, so that its LaTeX fits the width of a printed page."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from arcl_tune.analysis.estimates import Interval
from arcl_tune.analysis.report.blocks import Table, TableValue, cell_text

_PAGE = 475  # points. A4 paper with margins of 2 cm has 483.
_PADDING = {"small": 6, "footnotesize": 5, "scriptsize": 3}  # points on each side of a column
_HEADING = 40  # points, beyond which a heading takes another line
_SIZES = {"small": 0.93, "footnotesize": 0.86, "scriptsize": 0.8}  # as shares of 10 pt's width
_LINE_WIDTHS = (400, 300, 250, 200, 150, 120, 90, 70, 50)  # points
# The widths of Computer Modern's characters at 10 pt, roughly. Any other has 5.1 points.
_POINTS = {" .,:;ijlf": 3.2, "()rst_": 4, "bdhnpqu": 5.6, "mw=+−±%": 8.1}
_WIDTHS = {sign: points for signs, points in _POINTS.items() for sign in signs}

Lines = list[str]


@dataclass(frozen=True)
class Layout:
    """A table's headings and cells as lines, and the size of their font."""

    size: str
    headings: list[Lines]
    rows: list[list[Lines]]

    @property
    def padding(self) -> int:
        return _PADDING[self.size]

    @property
    def points(self) -> float:
        columns = zip(self.headings, *self.rows, strict=True)
        widths = [max(_points(line) for cell in column for line in cell) for column in columns]
        return _SIZES[self.size] * sum(widths) + 2 * self.padding * len(widths)


def fitted(table: Table) -> Layout:
    """The layout with the largest font and then the longest lines that fits; else the narrowest."""
    for layout in _layouts(table):
        if layout.points <= _PAGE:
            break
    return layout


def _layouts(table: Table) -> Iterator[Layout]:
    for size in _SIZES:
        for width in _LINE_WIDTHS:
            headings = [_lines(_words(heading, 0), _HEADING) for heading in table.columns]
            rows = [[_lines(_words(c, table.digits), width) for c in row] for row in table.rows]
            yield Layout(size, headings, rows)


def _words(cell: TableValue, digits: int) -> list[str]:
    """The parts of a cell that each stay on one line. A name may break after a plus."""
    text = cell_text(cell, digits)
    if isinstance(cell, Interval):
        return re.split(r"(?=\()", text)
    return re.split(r"(?<=\s)|(?<=\+)(?=[A-Za-z])", text) if isinstance(cell, str) else [text]


def _lines(words: list[str], width: float) -> Lines:
    lines = words[:1]
    for word in words[1:]:
        longer = lines[-1] + word
        lines[-1:] = [longer] if _points(longer) <= width else [lines[-1], word]
    return lines


def _points(text: str) -> float:
    return sum(_WIDTHS.get(sign, 7.5 if sign.isupper() else 5.1) for sign in text.strip())
