"""Fit a table to a paper's page: wrap its text, stack its estimates, and then split it.

The columns are split into **panels** that are set one below the other, and the rows into **parts**
that each fit on a page. A panel uses the width that it finds, so one file suits every page.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from arcl_tune.analysis.estimates import Interval, Spread
from arcl_tune.analysis.report.blocks import (
    Best,
    Span,
    Table,
    TableValue,
    cell_text,
    header_of,
    levels_of,
    printed,
)
from arcl_tune.analysis.report.latex.text import (
    BLANK_DIGIT,
    LINE_HEIGHT,
    LONGEST_PART,
    points,
    printable,
    widest_part,
    wrapped,
)

# All lengths are in points. These are the text's width and height in NeurIPS, LaTeX's two-column
# article, ICML and CVPR.
PAGES = ((397, 650), (469, 550), (487, 650), (496, 641))
ROW_GAP = 2  # between rows that may take several lines
PANEL_GAP = 6
PADDING = 3  # on each side of a column; up to twice as much if there is room
_NARROWEST = min(width for width, _ in PAGES)
_CAPTION = 120  # the height that is left for the caption
_RULE = 7  # the height of a rule and the space around it
_KERNING = 1.02  # what it can add to a line of text
_TIGHT, _USUAL, _WIDE = 45, 75, 130  # least widths of a text column
_LONGEST_LINE = 400
_MOST_PANELS = 3  # that show the same rows on one page
_MOST_ROWS = 60  # more never fit on a page
_LONGEST_CELL = 2400  # beyond which its text goes on in another row


class Cell(NamedTuple):
    """A cell's text. An estimate's `rest` follows its mean, or stands below it."""

    text: str
    rest: str = ""
    is_bold: bool = False


@dataclass(frozen=True)
class Column:
    """A column, and the widths that it needs."""

    levels: tuple[str, ...]  # its heading, below those of its groups
    cells: list[Cell]
    is_text: bool
    floor: float = _USUAL  # the width up to which its text never wraps

    @cached_property
    def least(self) -> float:
        """The width with all text wrapped and all estimates stacked."""
        heading = _least_width(self.levels[-1], lines=2)
        if self.is_text:
            own = self._text_width(lines=6)
        else:
            own = max(max(points(c.text, c.is_bold), points(c.rest)) for c in self.cells)
        return max(heading, own)

    @cached_property
    def unstacked(self) -> float:
        """The width with all text wrapped, and each estimate on one line."""
        estimates = (c for c in self.cells if c.rest)
        widths = (points(c.text, c.is_bold) + points(c.rest) for c in estimates)
        return max([self.least, *widths])

    @cached_property
    def comfort(self) -> float:
        """The further width with which its text takes about three lines."""
        return max(0, self._text_width(lines=3) - self.least) if self.is_text else 0

    def _text_width(self, lines: int) -> float:
        return max(_least_width(cell.text, lines, self.floor) for cell in self.cells)

    @cached_property
    def wanted(self) -> float:
        """The further width that its text could fill."""
        longest = max(points(cell.text) for cell in self.cells) if self.is_text else 0
        return max(0, min(longest, _LONGEST_LINE) - self.least)


@dataclass(frozen=True)
class Panel:
    """Columns that stand side by side."""

    columns: list[Column]
    titles: list[str]  # for each row, that of its block

    @cached_property
    def wanted(self) -> float:
        return sum(column.wanted for column in self.columns)

    @cached_property
    def header(self) -> list[list[tuple[Span, list[str]]]]:
        """The rows of the header, with the lines of each heading."""
        rows = header_of([column.levels for column in self.columns])
        return [[(s, wrapped(s.text, self._heading_width(s))) for s in row] for row in rows]

    @cached_property
    def least(self) -> int:
        return self._total([column.least for column in self.columns])

    @cached_property
    def unstacked(self) -> int:
        return self._total([column.unstacked for column in self.columns])

    @cached_property
    def comfort(self) -> int:
        return math.ceil(sum(column.comfort for column in self.columns))

    @property
    def stacks_below(self) -> int:
        """The least width of a page on which each estimate has one line."""
        return self.unstacked + self.comfort

    def _heading_width(self, span: Span) -> float:
        under = self.columns[span.start : span.start + span.width]
        room = sum(column.least for column in under) + 2 * PADDING * (span.width - 1)
        return max(room, _least_width(span.text, lines=2))

    def _total(self, widths: list[float]) -> int:
        """The panel's width. As in TeX, a heading that is too wide widens its last column."""
        widths = [
            (printed_width(width) if column.is_text else width) + 2 * PADDING
            for column, width in zip(self.columns, widths, strict=True)
        ]
        for span, lines in itertools.chain(*reversed(self.header)):
            under = slice(span.start, span.start + span.width)
            needed = _KERNING * max(map(points, lines)) + 2 * PADDING
            widths[under.stop - 1] += max(0, needed - sum(widths[under]))
        return math.ceil(sum(widths))

    def title_lines(self, row: int) -> list[str]:
        return wrapped(self.titles[row], max(self.least * 0.9, _WIDE))

    @cached_property
    def _line_counts(self) -> dict[int, list[int]]:
        """By a page's width: the number of lines that each row takes."""
        return {width: self._lines_at(width) for width, _ in PAGES}

    def _lines_at(self, page_width: int) -> list[int]:
        is_stacked = page_width < self.stacks_below
        spare = min(self.wanted, page_width - (self.least if is_stacked else self.unstacked))

        def lines(column: Column) -> list[int]:
            if not column.wanted:
                return [2 if cell.rest and is_stacked else 1 for cell in column.cells]
            width = column.least + spare * column.wanted / self.wanted
            return [len(wrapped(cell.text, width, column.least)) for cell in column.cells]

        return [max(row) for row in zip(*map(lines, self.columns), strict=True)]

    @cached_property
    def row_gap(self) -> int:
        return ROW_GAP if max(self._line_counts[_NARROWEST]) > 1 else 0

    def opens_a_block(self, row: int, rows: range) -> bool:
        title = self.titles[row]
        return bool(title) and (row == rows.start or title != self.titles[row - 1])

    @cached_property
    def frame_height(self) -> float:
        """The height without any row."""
        lines = sum(max(len(lines) for _, lines in row) for row in self.header)
        return lines * LINE_HEIGHT + (len(self.header) + 2) * _RULE + PANEL_GAP

    def row_height(self, row: int, rows: range, page_width: int) -> float:
        height = self._line_counts[page_width][row] * LINE_HEIGHT + self.row_gap
        if self.opens_a_block(row, rows):
            height += len(self.title_lines(row)) * LINE_HEIGHT + _RULE
        return height


Part = list[tuple[Panel, range]]
"""What one page holds: some rows of some panels."""


def printed_width(width: float) -> int:
    """The width to give a column whose lines were measured to take at most `width`."""
    return math.ceil(_KERNING * width)


def parts_of(table: Table) -> list[Part]:
    """The table in parts that each fit on every one of `PAGES`."""
    columns, titles, key = _columns(table)
    panels = _panels(columns, titles, key)
    parts: list[Part] = []
    for rows in _row_ranges(panels, len(titles)):
        parts.append([])
        for panel in panels:
            if parts[-1] and not _fits(_heights([*parts[-1], (panel, rows)])):
                parts.append([])
            parts[-1].append((panel, rows))
    return parts


def _least_width(text: str, lines: int, floor: float = 0) -> float:
    """A width at which the text takes about so many lines, and breaks only at good places."""
    even = min(points(text) / lines, _WIDE)
    return min(points(text), max(floor, even, min(widest_part(text), LONGEST_PART)))


def _columns(table: Table) -> tuple[list[Column], list[str], Column]:
    """The columns that have any content, each row's title, and a column that names the rows."""
    given = table.rows or [[None] * len(table.columns)]
    rows: list[list[Cell]] = []
    titles, title = [], ""
    for index, values in enumerate(given):
        title = printable(table.titles.get(index, title))
        cells = [_cell(value, table.digits) for value in (index + 1, *values)]
        pieces = ([c._replace(text=t) for t in wrapped(c.text, _LONGEST_CELL)] for c in cells)
        for row in itertools.zip_longest(*pieces, fillvalue=Cell("")):
            rows.append(list(row))
            titles.append(title)
    headings = [tuple(map(printable, levels_of(each))) for each in ("line", *table.columns)]
    numbers, *columns = (
        _aligned(Column(levels, [row[i] for row in rows], is_text))
        for i, (levels, is_text) in enumerate(zip(headings, [False, *table.is_text], strict=True))
    )
    naming = (
        column
        for column, values in zip(columns, zip(*given, strict=True), strict=True)
        if all(isinstance(value, str | int) for value in values) and len(set(values)) == len(given)
    )
    filled = [column for column in columns if any(cell.text for cell in column.cells)]
    return filled or columns, titles, next(naming, numbers)


def _cell(value: TableValue, digits: int) -> Cell:
    match value:
        case Spread(mean, sd):
            rest = "" if sd is None else f"±{cell_text(sd, digits)}"
            return Cell(cell_text(float(mean), digits), rest, isinstance(value, Best))
        case Interval(mean, low, high) if low is not None and high is not None:
            ends = f" [{cell_text(low, digits)}, {cell_text(high, digits)}]"
            return Cell(cell_text(Interval(mean, None, None), digits), ends)
    return Cell(printable(printed(value, digits)))


def _aligned(column: Column) -> Column:
    """The column with a blank after its shorter deviations, so that the means line up."""
    longest = max((len(c.rest) for c in column.cells if c.rest.startswith("±")), default=0)
    cells = [
        c._replace(rest=c.rest + BLANK_DIGIT) if 0 < len(c.rest) < longest else c
        for c in column.cells
    ]
    return replace(column, cells=cells)


def _panels(columns: list[Column], titles: list[str], key: Column) -> list[Panel]:
    """As few panels as fit the narrowest page, of about equal widths. Each names its rows."""
    for each in (columns, [replace(column, floor=_TIGHT) for column in columns]):
        if (whole := Panel(each, titles)).least <= _NARROWEST:
            return [whole]

    def panel(chosen: Sequence[Column]) -> Panel:
        return Panel([key, *chosen], titles)

    def needed(chosen: Sequence[Column]) -> int:
        return (found := panel(chosen)).least + found.comfort

    def split(width: float) -> list[Panel]:
        found: list[list[Column]] = [[]]
        for unit in units:
            if found[-1] and needed(found[-1] + unit) > width:
                found.append([])
            found[-1] += unit
        return list(map(panel, found))

    units: list[list[Column]] = []  # the columns of a group stay together if they can
    others = (column for column in columns if column is not key)
    for _, members in itertools.groupby(others, lambda column: column.levels[0]):
        group = list(members)
        units += [group] if needed(group) <= _NARROWEST else [[each] for each in group]
    fewest = len(split(_NARROWEST))
    trials = map(split, range(_NARROWEST % 20 + 200, _NARROWEST + 1, 20))
    return next(panels for panels in trials if len(panels) == fewest)


def _row_ranges(panels: list[Panel], count: int) -> Iterator[range]:
    """The rows in runs that fit on a page: in all panels or, if there are many, in each one."""
    together = [panels] if len(panels) <= _MOST_PANELS else [[panel] for panel in panels]

    def overflows(start: int, stop: int) -> bool:
        parts = ([(panel, range(start, stop)) for panel in some] for some in together)
        return not all(_fits(_heights(part)) for part in parts)

    start = 0
    while start < count:
        stops = range(start + 2, min(count, start + _MOST_ROWS) + 1)
        stop = start + 1 + bisect_left(stops, True, key=partial(overflows, start))
        yield range(start, stop)
        start = stop


def _heights(part: Part) -> list[float]:
    """The height of a part on each of `PAGES`."""
    return [
        sum(p.frame_height + sum(p.row_height(r, rows, width) for r in rows) for p, rows in part)
        for width, _ in PAGES
    ]


def _fits(heights: list[float]) -> bool:
    return all(own <= page - _CAPTION for own, (_, page) in zip(heights, PAGES, strict=True))
