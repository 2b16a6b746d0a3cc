"""Fit a figure's text: legends, ticks and the labels of points neither overlap nor are cut off."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

_LETTERS_PER_INCH = 13
_MOST_LINES = 3
_UNBROKEN_EQUALS = "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"
_MOST_LEGEND_COLUMNS = 6
_BELOW: Any = "outside lower center"
_GAP = 2.5  # points, between two labels or a label and its dot
_SHARED = 5  # points, within which dots share a label
_MOST_SHARING = 4
_SIDES = [(1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1)]

Point = tuple[float, float]


def wrapped(name: str, letters: int) -> str:
    """A name in a few lines. A very long one loses its middle, as names often differ at the end."""
    lines = textwrap.wrap(name.replace(" = ", _UNBROKEN_EQUALS), letters, break_on_hyphens=False)
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 1], f"…{' '.join(name.split())[1 - letters :]}"]
    return "\n".join(lines).replace(_UNBROKEN_EQUALS, " = ")


def legend_below(figure: Figure, handles: Mapping[str, Any], title: str | None = None) -> None:
    """One legend under all panels, from each label's handle. The figure grows to hold it."""
    if not handles:
        return
    width, height = figure.get_size_inches()
    labels = [wrapped(label, int(_LETTERS_PER_INCH * width)) for label in handles]
    for columns in range(min(len(labels), _MOST_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(handles.values(), labels, loc=_BELOW, ncols=columns, title=title)
        box = legend.get_window_extent()
        if box.width / figure.dpi < width - 0.1 or columns == 1:
            break
        legend.remove()
    figure.set_size_inches(width, height + box.height / figure.dpi + 0.08)


def lay_out(figure: Figure) -> None:
    """Place the panels, and turn the labels of ticks that would otherwise touch."""
    engine = figure.get_layout_engine()
    if engine is None:
        return
    engine.execute(figure)
    if turned := {axes: angle for axes in figure.axes if (angle := _angle_of_ticks(axes))}:
        angle = max(turned.values())
        anchor = {"rotation_mode": "anchor", "ha": "right", "va": "top" if angle < 90 else "center"}
        for axes in turned:
            for label in axes.get_xticklabels(which="both"):
                label.set(rotation=angle, **anchor)
        engine.execute(figure)


def _angle_of_ticks(axes: Axes) -> int:
    """By how many degrees the labels of the x axis must turn to keep apart."""
    low, high = sorted(axes.get_xlim())
    labels = [t for t in axes.get_xticklabels(which="both") if t.get_text() and t.get_visible()]
    shown = (t for t in labels if low <= t.get_position()[0] <= high and not t.get_rotation())
    boxes = sorted((label.get_window_extent() for label in shown), key=lambda box: box.x0 + box.x1)
    pairs, gap = list(itertools.pairwise(boxes)), _GAP * axes.figure.dpi / 72
    if all(left.x1 + gap < right.x0 for left, right in pairs):
        return 0
    nearest = min(right.intervalx.mean() - left.intervalx.mean() for left, right in pairs)
    return 45 if nearest > 1.6 * max(box.height for box in boxes) else 90


def label_points(axes: Axes, labels: Mapping[str, Point], figure: Figure) -> None:
    """Write each label on a free side of its point. Call it last, since it lays the figure out."""
    lay_out(figure)
    point = figure.dpi / 72
    places = dict(zip(labels, axes.transData.transform(list(labels.values())), strict=True))
    groups: dict[str, list[str]] = {}
    for label, place in places.items():
        near = (first for first in groups if np.hypot(*(places[first] - place)) < _SHARED * point)
        groups.setdefault(next(near, label), []).append(label)
    dots = [Bbox([place, place]).padded(0.8 * _GAP * point) for place in places.values()]
    written: list[Bbox] = []
    for first, names in groups.items():
        text = ", ".join(names[:_MOST_SHARING]) + (", …" if names[_MOST_SHARING:] else "")
        note = axes.annotate(text, labels[first], (0, 0), textcoords="offset points", zorder=5)
        note.set_in_layout(False)
        boxes = {}
        for side in _SIDES:
            note.set(**_beside(*side))
            boxes[side] = note.get_window_extent().padded(0.3 * point)
        best = min(_SIDES, key=lambda side: _clashes(boxes[side], axes.bbox, written, dots))
        note.set(**_beside(*best))
        written.append(boxes[best])


def _beside(x: int, y: int) -> dict[str, Any]:
    ha, va = ("center", "left", "right")[x], ("center", "bottom", "top")[y]
    return {"position": (_GAP * x, _GAP * y), "ha": ha, "va": va}


def _clashes(box: Bbox, frame: Bbox, labels: Sequence[Bbox], dots: Sequence[Bbox]) -> list[int]:
    is_inside = all(frame.contains(*corner) for corner in box.corners())
    return [box.count_overlaps(labels), not is_inside, box.count_overlaps(dots)]
