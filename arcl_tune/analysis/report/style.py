"""How figures look."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from arcl_tune.config.spec import Bounds

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MEASURED, FITTED, MUTED = PALETTE[0], PALETTE[1], PALETTE[-1]
WIDTH = 10.0  # inches, which fill the page

RC: dict[Any, Any] = {
    "text.parse_math": False,  # a user's $ is a dollar
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


def shortened(name: str, most: int = 40) -> str:
    """A user's name, cut to fit a legend."""
    return name if len(name) <= most else f"{name[: most - 1]}…"


def log_axis(axes: Axes, which: str = "x") -> None:
    """Make an axis logarithmic, with plain numbers in place of mathematical text."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = sorted(axis.get_view_interval())
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    some = FuncFormatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" else "")
    axis.set_major_formatter(plain)
    axis.set_minor_formatter(some if high < 100 * low else NullFormatter())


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


def panels(figure: Figure, count: int, **options: Any) -> list[Axes]:
    """A row of axes."""
    return list(figure.subplots(1, count, squeeze=False, **options)[0])


def legend_below(figure: Figure, handles: Mapping[str, Any]) -> None:
    """One legend under all panels, from each label's handle."""
    columns = max(1, min(len(handles), 110 // (8 + max(map(len, handles), default=0))))
    figure.legend(handles.values(), list(handles), loc="outside lower center", ncols=columns)
