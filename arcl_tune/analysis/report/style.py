"""How figures look. Each is drawn at its size in a paper, and can be read without colour."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from arcl_tune.analysis.report.lettering import wrapped
from arcl_tune.analysis.words import SCENARIO_NAMES, metric_name
from arcl_tune.config.spec import Bounds

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MEASURED, FITTED, MUTED = PALETTE[0], PALETTE[1], PALETTE[-1]
COLUMN, WIDTH = 3.25, 6.75  # inches: one column of a two-column paper, and both
MOST_ACROSS = 5  # panels
_MOST_LINE_PANELS = 6
_PAGE_HEIGHT, _TITLES_HEIGHT = 8.0, 0.8  # inches
_MARKERS = "os^Dv<PX>"
_DASHES = ("-", "--", "-.", ":")

RC: dict[Any, Any] = {
    "text.parse_math": False,  # a user's $ is a dollar
    "font.size": 7.5,  # which stays above 7 pt where a page is a little narrower
    "axes.titlesize": 8,
    "axes.labelsize": 8,
    "figure.titlesize": 8,
    "figure.labelsize": 8,
    "figure.constrained_layout.wspace": 0.04,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "hatch.linewidth": 0.4,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.6,
    "legend.handletextpad": 0.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


def look(index: int, is_line: bool = True) -> dict[str, Any]:
    """The colour and marker of a figure's series, and its dashes if it is a line."""
    dashes = _DASHES if is_line else [""]
    choices: dict[str, Sequence[str]] = {"color": PALETTE, "marker": _MARKERS, "linestyle": dashes}
    return {option: values[index % len(values)] for option, values in choices.items()}


def metric_label(metric: str) -> str:
    """The label of a metric's axis."""
    return f"{metric_name(metric)} (%)"


def log_axis(axes: Axes, which: str = "x") -> None:
    """Make an axis logarithmic, with plain numbers in place of mathematical text."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = sorted(axis.get_view_interval())
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    some = FuncFormatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" else "")
    has_two_powers = math.floor(math.log10(high)) > math.ceil(math.log10(low))
    axis.set_major_formatter(plain)
    axis.set_minor_formatter(NullFormatter() if has_two_powers else some)


def at_least_a_point(axes: Axes) -> None:
    """Make the y axis span a point or more, so that it does not magnify rounding errors."""
    low, high = axes.get_ylim()
    if high - low < 1:
        axes.set_ylim((low + high - 1) / 2, (low + high + 1) / 2)


def mark_bounds(axes: Axes, bounds: Bounds | None, which: str = "y") -> dict[str, Any]:
    """Draw a constraint's bounds on an axis, and return the legend's entry for them."""
    draw = axes.axhline if which == "y" else axes.axvline
    ends = [end for end in (bounds.min, bounds.max) if end is not None] if bounds else []
    lines = [draw(end, color="black", linestyle=":", linewidth=1) for end in ends]
    return {"constraint": lines[0]} if lines else {}


def dot_colours(colour: str, is_feasible: bool) -> dict[str, Any]:
    """The options of `scatter` for filled dots, or for the hollow ones of infeasible trials."""
    if is_feasible:
        return {"color": colour, "linewidths": 0}
    return {"facecolors": "none", "edgecolors": colour, "linewidths": 0.7}


def inches(count: int, height: float, across: int = MOST_ACROSS) -> tuple[float, float]:
    """The size of a figure of so many `panels`, each with this height. One panel fits a column."""
    return WIDTH if count > 1 else COLUMN, height * math.ceil(count / across)


def panels(figure: Figure, count: int, across: int = MOST_ACROSS, **options: Any) -> list[Axes]:
    """So many axes, in as few rows as hold them."""
    rows = math.ceil(count / across)
    grid = list(figure.subplots(rows, math.ceil(count / rows), squeeze=False, **options).flat)
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def title_panels(row: Sequence[Axes], metrics: Sequence[str], letters: int = 18) -> str:
    """Title each panel with its metric. Returns the scenario that all share, or else ''."""
    scenario, *others = {metric.split("/")[1] for metric in metrics}
    for axes, metric in zip(row, metrics, strict=True):
        axes.set_title(wrapped(metric_name(metric, "" if others else scenario), letters))
    return "" if others else SCENARIO_NAMES[scenario]


def line_inches(labels: Sequence[str], metrics: int) -> tuple[float, float]:
    """The size of a figure of `line_panels`."""
    rows = math.ceil(metrics / _MOST_LINE_PANELS)
    return WIDTH, rows * (_TITLES_HEIGHT + len(labels) * _line_height(labels))


def lines_on_a_page(labels: Sequence[str]) -> int:
    """How many lines with such labels fit a printed page."""
    return int((_PAGE_HEIGHT - _TITLES_HEIGHT) / _line_height(labels))


def _line_height(labels: Sequence[str]) -> float:
    return 0.05 + 0.125 * max(label.count("\n") + 1 for label in labels)


def line_panels(
    figure: Figure, labels: Sequence[str], metrics: Sequence[str], quantity: str
) -> list[Axes]:
    """A panel for each metric, with a labelled line for each cell or comparison, from the top."""
    row = panels(figure, len(metrics), _MOST_LINE_PANELS, sharey=True)
    for axes in row:
        axes.grid(axis="y", color="#eee")
    row[0].set_yticks(range(len(labels)), labels)
    row[0].set_ylim(len(labels) - 0.5, -0.5)
    figure.supxlabel(f"{title_panels(row, metrics, 10)} {quantity}".strip())
    return row
