"""Write the LaTeX of a table that has been laid out."""

import math
from collections.abc import Iterator, Sequence

from arcl_tune.analysis.report.blocks import Span, Table
from arcl_tune.analysis.report.latex.layout import (
    PADDING,
    PANEL_GAP,
    Cell,
    Column,
    Panel,
    Part,
    parts_of,
    printed_width,
)
from arcl_tune.analysis.report.latex.text import (
    FONT_SIZE,
    LINE_HEIGHT,
    breakable,
    escaped,
    printable,
)

_FONT = (
    rf"\fontsize{{{FONT_SIZE}}}{{{LINE_HEIGHT}}}\selectfont\frenchspacing\def\arraystretch{{1}}%"
)
_MOST_PARTS = 30
_CAPTION_WIDTH = 150  # points, beyond which a word of the caption may be broken
_ON_ONE_LINE = r"\def\score#1#2{#1#2}"
_STACKED = r"\def\score#1#2{\begin{tabular}[t]{@{}r@{}}#1\\#2\end{tabular}}"


def latex_files(table: Table) -> dict[str, str]:
    """The table's LaTeX by suffix: "tex", and for a long table "part2.tex" and so on."""
    parts = parts_of(table)
    files = {}
    for number, part in enumerate(parts[:_MOST_PARTS], start=1):
        comments = [
            r"% Needs \usepackage{booktabs}. Its caption could be:",
            rf"% \caption{{{breakable(printable(table.caption), _CAPTION_WIDTH)}}}",
        ]
        remark = f"Part {number} of {len(parts)}." if len(parts) > 1 else ""
        if number == _MOST_PARTS < len(parts):
            remark += " The rest is only in the table's CSV file."
        elif number < len(parts):
            remark += f" The table goes on in part {number + 1}."
            comments.append(f"% The next part is in {table.name}.part{number + 1}.tex.")
        suffix = f"part{number}.tex" if number > 1 else "tex"
        files[suffix] = "\n".join([*comments, *_part(part, remark), ""])
    return files


def _part(part: Part, remark: str) -> Iterator[str]:
    """The panels and the remark, as one box."""
    yield r"\noindent\begingroup" + _FONT
    if len(part) == 1 and not remark:
        yield from _tabular(*part[0])
    else:
        yield r"\begin{tabular}{@{}l@{}}"
        for panel, rows in part:
            yield from _tabular(panel, rows)
            yield rf"\tabularnewline\addlinespace[{PANEL_GAP}pt]"
        if remark:
            yield rf"\textit{{{remark}}}"
        yield r"\end{tabular}%"
    yield r"\endgroup"


def _tabular(panel: Panel, rows: range) -> Iterator[str]:
    yield from _adaptation(panel)
    yield rf"\begin{{tabular}}{{{''.join(_specifier(panel, c) for c in panel.columns)}}}"
    yield r"\toprule"
    yield from _header(panel)
    # \raggedright takes over \\ within its cell.
    end = r" \tabularnewline" if panel.columns[-1].wanted else r" \\"
    for row in rows:
        if row == rows.start or panel.opens_a_block(row, rows):
            yield r"\midrule"
        elif panel.row_gap:
            yield rf"\addlinespace[{panel.row_gap}pt]"
        if panel.opens_a_block(row, rows):
            title = _lines(panel.title_lines(row), "l")
            yield rf"\multicolumn{{{len(panel.columns)}}}{{l}}{{\itshape {title}}} \\"
        yield " & ".join(_cell(column, column.cells[row]) for column in panel.columns) + end
    yield r"\bottomrule"
    yield r"\end{tabular}%"


def _adaptation(panel: Panel) -> Iterator[str]:
    """Fit the line's width. The text columns get the \\spare room, and the padding what is left."""

    def room(taken: int) -> str:
        return rf"\edef\room{{\the\dimexpr\linewidth-{taken}pt\relax}}%"

    def within(low: int, high: int) -> str:
        return rf"\ifdim\room<{low}pt {low}pt\else\ifdim\room>{high}pt {high}pt\else\room\fi\fi"

    if any(cell.rest for column in panel.columns for cell in column.cells):
        yield rf"\ifdim\linewidth<{panel.stacks_below}pt"
        yield f"  {_STACKED}{room(panel.least)}"
        yield r"\else"
        yield f"  {_ON_ONE_LINE}{room(panel.unstacked)}"
        yield r"\fi"
    else:
        yield room(panel.least)
    wanted, sides = math.ceil(panel.wanted), 2 * len(panel.columns)
    if wanted:
        yield rf"\edef\spare{{{within(0, wanted)}}}%"
    left = f"{within(wanted, wanted + sides * PADDING)}-{wanted}pt"
    yield rf"\setlength{{\tabcolsep}}{{\dimexpr{PADDING}pt+({left})/{sides}\relax}}%"


def _specifier(panel: Panel, column: Column) -> str:
    if not column.wanted:
        return "l" if column.is_text else "r"
    share = f"*{int(1000 * (column.wanted / panel.wanted))}/1000"
    width = rf"{printed_width(column.least)}pt+\spare{share.removeprefix('*1000/1000')}"
    return rf"p{{\dimexpr{width}\relax}}"


def _header(panel: Panel) -> Iterator[str]:
    def heading(span: Span, lines: list[str]) -> str:
        if span.is_group:
            return rf"\multicolumn{{{span.width}}}{{c}}{{{_lines(lines, 'c')}}}"
        side = "l" if panel.columns[span.start].is_text else "r"
        return _lines(lines, side) + " &" * (span.width - 1)

    for row in panel.header:
        yield " & ".join(heading(*each) for each in row) + r" \\"
        if groups := [span for span, _ in row if span.is_group]:
            yield " ".join(rf"\cmidrule(lr){{{s.start + 1}-{s.start + s.width}}}" for s in groups)


def _lines(lines: Sequence[str], side: str) -> str:
    text = r"\\".join(map(escaped, lines))
    if len(lines) == 1:
        return text
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"


def _cell(column: Column, cell: Cell) -> str:
    if column.wanted and cell.text:
        return rf"\raggedright {breakable(cell.text, column.least)}"
    text = rf"\textbf{{{escaped(cell.text)}}}" if cell.is_bold else escaped(cell.text)
    return rf"\score{{{text}}}{{{escaped(cell.rest)}}}" if cell.rest else text
