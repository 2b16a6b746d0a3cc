"""A figure for each varied setting, with each metric against its values."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arcl_tune.analysis.curves import Curve, curve_of
from arcl_tune.analysis.estimates import per_seed, t_interval
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.report import style
from arcl_tune.analysis.report.blocks import Block, Plot
from arcl_tune.analysis.report.style import FITTED, MEASURED, PALETTE, WIDTH
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import metric_name
from arcl_tune.config.keys import format_point, format_value
from arcl_tune.study.store.snapshot import Trial

_MANY_POINTS = 400
_MOST_TICKS = 8


def blocks(stats: StudyStats) -> Iterator[Block]:
    for knob in stats.varied_knobs:
        name = f"knob_{knob.key.replace('.', '_')}"
        caption = f"The scores at each value of {knob.key}. Each dot is one run."
        if stats.is_search:
            caption += (
                " The fitted line is drawn only near trials. The darker 95% band holds for the "
                "seeds used here. The lighter band holds for the mean over all possible seeds, and "
                "allows for a sudden step between two trials."
            )
            if len(stats.varied_knobs) > 1:
                caption += " The other settings scatter the dots, and the fit averages over them."
            yield Plot(name, caption, (WIDTH, 3.0), partial(_draw_searched, stats, knob))
        elif len(_series(stats, knob)) <= len(PALETTE):
            caption += " Lines join the means and are not fitted. Bars are 95% t intervals."
            yield Plot(name, caption, (WIDTH, 3.4), partial(_draw_swept, stats, knob))
        else:
            yield f"A figure of {knob.key} would have too many lines. See the tables instead."


def _panels(figure: Figure, stats: StudyStats, knob: Knob) -> list[tuple[Axes, str]]:
    row = style.panels(figure, len(stats.metrics))
    for axes, metric in zip(row, stats.metrics, strict=True):
        axes.set(title=metric_name(metric, stats.scenario), xlabel=knob.key)
    row[0].set_ylabel(f"{metric_name(stats.metrics[0]).split()[0]}, %")
    return list(zip(row, stats.metrics, strict=True))


def _places(knob: Knob, values: list[Any], levels: list[Any]) -> np.ndarray:
    """Where values lie on the axis: at themselves, or at their index if they are not numbers."""
    return np.array(values if knob.is_numeric else [levels.index(value) for value in values], float)


def label_axis(axes: Axes, knob: Knob, levels: list[Any], which: str = "x") -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    if knob.is_log:
        style.log_axis(axes, which)
    if not knob.is_numeric or knob.dimension.size <= _MOST_TICKS:
        texts = [f"{level:g}" if knob.is_numeric else format_value(level)[-24:] for level in levels]
        is_crowded = which == "x" and sum(map(len, texts)) > 16
        turn: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
        axis.set_ticks(_places(knob, levels, levels), texts, **turn)
        axis.set_ticks([], minor=True)


def _dots(
    axes: Axes, x: np.ndarray, values: np.ndarray, colour: str, is_feasible: bool = True
) -> Any:
    is_crowded = values.size > _MANY_POINTS
    size, alpha = (3, 0.25) if is_crowded else (13, 0.65)
    x = np.repeat(x, values.shape[1])
    colours = style.dot_colours(colour, is_feasible)
    return axes.scatter(x, values, size, alpha=alpha, rasterized=is_crowded, **colours)


def _draw_searched(stats: StudyStats, knob: Knob, figure: Figure) -> None:
    levels, legend = knob.levels(stats.trials), {}
    reading = [trial for trial in stats.trials if knob.key in trial.record.params]
    for axes, metric in _panels(figure, stats, knob):
        scores, model = stats.scores(metric), stats.model(metric)
        own = knob.values(scores.trials)
        reads = [row for row, value in enumerate(own) if value is not None]
        for label, is_feasible in (("measured", True), ("measured, infeasible", False)):
            if rows := [r for r in reads if stats.is_feasible(scores.trials[r]) == is_feasible]:
                x = _places(knob, [own[row] for row in rows], levels)
                legend[label] = _dots(axes, x, scores.values[rows], MEASURED, is_feasible)
        legend |= style.mark_bounds(axes, stats.spec.constraints.get(metric))
        if model and knob in model.knobs:
            legend["fitted"] = _draw_curve(axes, knob, curve_of(model, knob), levels)
        for status, marker in (("diverged", "kx"), ("pruned", "k|")):
            if unranked := [trial for trial in reading if trial.status == status]:
                at, floor = _places(knob, knob.values(unranked), levels), [0.03] * len(unranked)
                on_the_axis = axes.get_xaxis_transform()
                (legend[status],) = axes.plot(at, floor, marker, transform=on_the_axis)
        label_axis(axes, knob, levels)
        style.at_least_a_point(axes)
    style.legend_below(figure, legend)


def _draw_curve(axes: Axes, knob: Knob, curve: Curve, levels: list[Any]) -> Any:
    along = _places(knob, curve.values, levels)
    for lows, highs in ((curve.lows, curve.highs), curve.on_these_seeds):
        if knob.is_continuous:
            axes.fill_between(along, lows, highs, color=FITTED, alpha=0.12, linewidth=0)
        else:
            axes.vlines(along, lows, highs, color=FITTED, alpha=0.18, linewidth=7)
    line = "--" if knob.is_numeric else "_"
    return axes.plot(along, np.where(curve.is_near, curve.means, np.nan), line, color=FITTED)[0]


def _series(stats: StudyStats, knob: Knob) -> dict[str, list[Trial]]:
    """The lines of a sweep's figure, by name. A line's cells differ only in this knob."""
    series: dict[str, list[Trial]] = {}
    for trial in stats.trials:
        params = trial.record.params
        if knob.key in params and trial.status == "finished":
            rest = {k: params[k] for k in stats.spec.grid if k != knob.key and k in params}
            name = ", ".join(filter(None, (trial.record.variant, format_point(rest))))
            series.setdefault(name, []).append(trial)
    return series


def _draw_swept(stats: StudyStats, knob: Knob, figure: Figure) -> None:
    levels, series, legend = knob.levels(stats.trials), _series(stats, knob), {}
    if not knob.is_numeric:
        levels = [value for value in stats.spec.grid[knob.key] if value in levels]
    shifts = np.linspace(-0.2, 0.2, len(series)) * (len(series) > 1 and not knob.is_numeric)
    for axes, metric in _panels(figure, stats, knob):
        for (name, trials), colour, shift in zip(series.items(), itertools.cycle(PALETTE), shifts):
            trials = [trial for trial in trials if metric in trial.means]
            if not trials:
                continue
            x = _places(knob, knob.values(trials), levels) + shift
            values = np.array([per_seed(trial, metric) for trial in trials])
            x, values = np.sort(x), values[np.argsort(x)]
            _dots(axes, x, values, colour)
            means, margins = values.mean(axis=1), [t_interval(row).margin for row in values]
            line = "-" if knob.is_numeric else "_"
            legend[name] = axes.errorbar(x, means, margins, fmt=line, color=colour, elinewidth=0.6)
        label_axis(axes, knob, levels)
        style.at_least_a_point(axes)
    if len(legend) > 1:
        style.legend_below(figure, legend)
