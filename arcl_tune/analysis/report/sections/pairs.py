"""The objective over pairs of knobs."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.report.blocks import PageSection, Plot
from arcl_tune.analysis.report.sections.knobs import label_axis
from arcl_tune.analysis.report.style import WIDTH
from arcl_tune.analysis.report.words import metric_name
from arcl_tune.analysis.sensitivity import SensitivityModel
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.keys import format_value

MOST_PAIRS = 3
_MOST_LEVELS = 12  # for a tile at each combination
_FEWEST_TO_FIT = 8
_COLOURS = "viridis"


def section(evidence: StudyStats) -> PageSection:
    metric, pairs = evidence.spec.objectives[0], _pairs(evidence)
    if not pairs:
        return PageSection("Pairs of knobs")
    caption = (
        f"Mean {metric_name(metric)}, over seeds and any other settings. Numbered tiles and "
        "outlined dots are measured. A smooth surface is fitted, with the other knobs at their "
        "average."
    )
    size = (min(WIDTH, 1.3 + 4.2 * len(pairs)), 3.4)
    return PageSection(
        "Pairs of knobs", [Plot("pairs", caption, size, partial(_draw, evidence, pairs))]
    )


def _pairs(evidence: StudyStats) -> list[tuple[Knob, Knob]]:
    """One method's own knobs first, and then those with the clearest effects."""
    metric = evidence.spec.objectives[0]
    knobs = [knob for knob in evidence.knobs if len(knob.levels(evidence.ranked)) > 1]
    doubt = {key: effect.p_value for key, effect in evidence.effects(metric).items()}

    def order(pair: tuple[Knob, Knob]) -> tuple[bool, float]:
        methods = {knob.key.split(".")[0] for knob in pair}
        return len(methods) > 1, sum(doubt.get(knob.key, 1) for knob in pair)

    pairs = sorted(itertools.combinations(knobs, 2), key=order)
    drawable = (pair for pair in pairs if _is_drawable(evidence, pair))
    return list(itertools.islice(drawable, MOST_PAIRS))


def _measured(evidence: StudyStats, pair: tuple[Knob, Knob]) -> pd.DataFrame:
    scores = evidence.scores(evidence.spec.objectives[0])
    columns = [*(knob.values(scores.trials) for knob in pair), scores.values.mean(axis=1)]
    rows = [row for row in zip(*columns, strict=True) if None not in row]
    return pd.DataFrame(rows, columns=["x", "y", "score"])


def _is_tiled(pair: tuple[Knob, Knob]) -> bool:
    return all(knob.dimension.size <= _MOST_LEVELS for knob in pair)


def _is_drawable(evidence: StudyStats, pair: tuple[Knob, Knob]) -> bool:
    frame = _measured(evidence, pair)
    has_axes = _is_tiled(pair) or all(knob.is_numeric for knob in pair)
    return has_axes and frame.x.nunique() > 1 and frame.y.nunique() > 1


def _draw(evidence: StudyStats, pairs: list[tuple[Knob, Knob]], figure: Figure) -> None:
    scores = evidence.scores(evidence.spec.objectives[0])
    means = scores.values.mean(axis=1)
    colours = ScalarMappable(
        Normalize(means.min(), means.max()), _COLOURS + "_r" * (scores.sign < 0)
    )
    row = figure.subplots(1, len(pairs), squeeze=False)[0]
    for axes, pair in zip(row, pairs, strict=True):
        frame = _measured(evidence, pair)
        if _is_tiled(pair):
            _tiles(axes, frame, colours)
        else:
            _surface(axes, pair, frame, colours, evidence.model(scores.metric))
        axes.set(xlabel=pair[0].key, ylabel=pair[1].key)
    figure.colorbar(colours, ax=list(row), label=metric_name(scores.metric, evidence.scenario))


def _scale(colours: ScalarMappable) -> dict[str, Any]:
    return {"cmap": colours.cmap, "norm": colours.norm}


def _tiles(axes: Axes, frame: pd.DataFrame, colours: ScalarMappable) -> None:
    table = frame.pivot_table("score", index="y", columns="x")
    axes.imshow(table, **_scale(colours), aspect="auto", origin="lower")
    axes.set_xticks(range(table.shape[1]), [format_value(x)[-16:] for x in table.columns])
    axes.set_yticks(range(table.shape[0]), [format_value(y)[-16:] for y in table.index])
    for (y, x), score in np.ndenumerate(table.to_numpy()):
        if not np.isnan(score):
            ink = "white" if np.ravel(colours.to_rgba(np.array([score])))[1] < 0.6 else "black"
            axes.text(x, y, f"{score:.1f}", ha="center", va="center", color=ink, fontsize=7.5)


def _surface(
    axes: Axes,
    pair: tuple[Knob, Knob],
    frame: pd.DataFrame,
    colours: ScalarMappable,
    model: SensitivityModel | None,
) -> None:
    if model and len(frame) >= _FEWEST_TO_FIT:
        x, y = np.meshgrid(
            *(k.evenly(v.min(), v.max(), 30) for k, v in zip(pair, (frame.x, frame.y), strict=True))
        )
        fitted = model.surface(pair, x, y)
        axes.pcolormesh(x, y, fitted, **_scale(colours), shading="gouraud", rasterized=True)
    size = 36 if len(frame) < 100 else 5
    marks = colours.to_rgba(frame.score.to_numpy())
    axes.scatter(
        frame.x, frame.y, size, marks, edgecolors="black", linewidths=size / 50, clip_on=False
    )
    for knob, values, which in zip(pair, (frame.x, frame.y), "xy", strict=True):
        label_axis(axes, knob, sorted(set(values)), which)
