"""The figure of the objective over pairs of varied settings."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.report import style
from arcl_tune.analysis.report.blocks import Plot
from arcl_tune.analysis.report.lettering import wrapped
from arcl_tune.analysis.report.sections.knobs import label_axis, tick_name
from arcl_tune.analysis.sensitivity import SensitivityModel
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import metric_name, setting_name

KnobPair = tuple[Knob, Knob]

MOST_PAIRS = 3
_MOST_LEVELS = 12  # for a tile at each combination
_FEWEST_TO_FIT = 8
_TILES_ACROSS, _TILES_IN_A_COLUMN = 12, 4


def blocks(stats: StudyStats) -> Iterator[Plot]:
    if pairs := _pairs(stats):
        caption = (
            f"The mean {metric_name(stats.spec.objectives[0])} over two settings at a time. "
            "Numbered tiles and outlined dots are measured means over the seeds and any other "
            "settings. A smooth surface is a fit, with the other settings at their average."
        )
        if stats.infeasible:
            caption += " A cross marks a point at which every trial is infeasible."
        tiles = [_measured(stats, pair)[["x", "y"]].nunique() for pair in filter(_is_tiled, pairs)]
        columns, rows = np.max([[1, 1], *tiles], axis=0).tolist()
        across = min(MOST_PAIRS, _TILES_ACROSS // columns)
        width, height = style.inches(len(pairs), max(2.3, 0.9 + 0.17 * rows), across)
        size = (width if columns <= _TILES_IN_A_COLUMN else style.WIDTH, height)
        yield Plot("pairs", caption, size, partial(_draw, stats, pairs, across))


def _pairs(stats: StudyStats) -> list[KnobPair]:
    """The pairs to draw: those within one method first, then those with the clearest effects."""
    metric = stats.spec.objectives[0]
    p_values = {key: effect.p_value for key, effect in stats.effects(metric).items()}

    def order(pair: KnobPair) -> tuple[bool, float]:
        methods = {knob.key.split(".")[0] for knob in pair}
        return len(methods) > 1, sum(p_values.get(knob.key, 1) for knob in pair)

    pairs = sorted(itertools.combinations(stats.varied_knobs, 2), key=order)
    drawable = (pair for pair in pairs if _is_drawable(stats, pair))
    return list(itertools.islice(drawable, MOST_PAIRS))


def _measured(stats: StudyStats, pair: KnobPair) -> pd.DataFrame:
    scores = stats.scores(stats.spec.objectives[0])
    columns = [*(knob.values(scores.trials) for knob in pair), scores.values.mean(axis=1)]
    columns.append([stats.is_feasible(trial) for trial in scores.trials])
    rows = [row for row in zip(*columns, strict=True) if None not in row]
    return pd.DataFrame(rows, columns=["x", "y", "score", "is_feasible"])


def _is_tiled(pair: KnobPair) -> bool:
    return all(knob.dimension.size <= _MOST_LEVELS for knob in pair)


def _is_drawable(stats: StudyStats, pair: KnobPair) -> bool:
    frame = _measured(stats, pair)
    has_axes = _is_tiled(pair) or all(knob.is_numeric for knob in pair)
    return has_axes and frame.x.nunique() > 1 and frame.y.nunique() > 1


def _draw(stats: StudyStats, pairs: list[KnobPair], across: int, figure: Figure) -> None:
    scores = stats.scores(stats.spec.objectives[0])
    means = scores.values.mean(axis=1)
    palette = "viridis" if scores.sign > 0 else "viridis_r"  # yellow is always better
    colours = ScalarMappable(Normalize(means.min(), means.max()), palette)
    row = style.panels(figure, len(pairs), across)
    for axes, pair in zip(row, pairs, strict=True):
        frame = _measured(stats, pair)
        if _is_tiled(pair):
            _tiles(axes, pair, frame, colours)
        else:
            _surface(axes, pair, frame, colours, stats.model(scores.metric))
        x, y = (wrapped(setting_name(knob.key, stats.trials), 26) for knob in pair)
        axes.set(xlabel=x, ylabel=y)
    figure.colorbar(colours, ax=row, label=wrapped(style.metric_label(scores.metric), 30), pad=0.02)


def _scale(colours: ScalarMappable) -> dict[str, Any]:
    return {"cmap": colours.cmap, "norm": colours.norm}


def _tiles(axes: Axes, pair: KnobPair, frame: pd.DataFrame, colours: ScalarMappable) -> None:
    table = frame.pivot_table("score", index="y", columns="x")
    is_feasible = frame.pivot_table("is_feasible", index="y", columns="x", aggfunc="max").to_numpy()
    axes.imshow(table, **_scale(colours), aspect="auto", origin="lower")
    axes.set_xticks(range(table.shape[1]), [tick_name(pair[0], x) for x in table.columns])
    axes.set_yticks(range(table.shape[0]), [tick_name(pair[1], y) for y in table.index])
    for (y, x), score in np.ndenumerate(table.to_numpy()):
        if not np.isnan(score):
            ink = "white" if np.ravel(colours.to_rgba(np.array([score])))[1] < 0.6 else "black"
            text = f"{score:.1f}" if is_feasible[y, x] else f"{score:.1f}×"
            axes.text(x, y, text, ha="center", va="center", color=ink)


def _surface(
    axes: Axes,
    pair: KnobPair,
    frame: pd.DataFrame,
    colours: ScalarMappable,
    model: SensitivityModel | None,
) -> None:
    if model and len(frame) >= _FEWEST_TO_FIT:
        ranges = (frame.x.min(), frame.x.max()), (frame.y.min(), frame.y.max())
        x, y = np.meshgrid(pair[0].evenly(*ranges[0], 30), pair[1].evenly(*ranges[1], 30))
        fitted = model.surface(pair, x, y)
        axes.pcolormesh(x, y, fitted, **_scale(colours), shading="gouraud", rasterized=True)
    size = 22 if len(frame) < 100 else 4
    marks = colours.to_rgba(frame.score.to_numpy())
    axes.scatter(frame.x, frame.y, size, marks, edgecolors="black", lw=size / 50, clip_on=False)
    missed = frame[~frame.groupby(["x", "y"]).is_feasible.transform("any")]
    axes.scatter(missed.x, missed.y, 2 * size, "black", marker="x", lw=size / 40, clip_on=False)
    for knob, values, which in zip(pair, (frame.x, frame.y), "xy", strict=True):
        label_axis(axes, knob, sorted(set(values)), which)
