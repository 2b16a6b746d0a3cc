"""A figure for each varied setting, with each metric against its values."""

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
from arcl_tune.analysis.report.labels import cell_label, chosen_settings, setting_value
from arcl_tune.analysis.report.lettering import legend_below, wrapped
from arcl_tune.analysis.report.style import FITTED, MEASURED, PALETTE
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import SPLIT_NAMES, setting_name
from arcl_tune.study.store.snapshot import Trial

_MANY_POINTS = 400
_MOST_TICKS = 8
_NAMES_ACROSS = 32
_LEAST_TICK_GAP = 0.11  # of the axis


def blocks(stats: StudyStats) -> Iterator[Block]:
    for knob in stats.varied_knobs:
        name, label = plot_name(knob.key), setting_name(knob.key, stats.trials)
        label += "" if label == knob.key else f" ({knob.key})"
        split = SPLIT_NAMES[stats.spec.split]
        caption = f"The {split} scores at each value of {label}. Each dot is one run."
        size = style.inches(
            len(stats.metrics), 1.9 if knob.is_numeric else 2.2, _across(stats, knob)
        )
        if stats.is_search:
            caption += (
                " The fitted line is drawn only near trials. The darker 95% band holds for the "
                "seeds used here. The lighter band holds for the mean over all possible seeds, and "
                "allows for a sudden step between two trials."
            )
            if len(stats.varied_knobs) > 1:
                caption += " The other settings scatter the dots, and the fit averages over them."
            yield Plot(name, caption, size, partial(_draw_searched, stats, knob))
        elif len(_series(stats, knob)) <= len(PALETTE):
            caption += " The large marks are means, and their bars are 95% t intervals."
            yield Plot(name, caption, size, partial(_draw_swept, stats, knob))
        else:
            yield f"A figure of {label} would have too many lines. See the tables instead."


def plot_name(key: str) -> str:
    return f"knob_{key.replace('.', '_')}"


def _across(stats: StudyStats, knob: Knob) -> int:
    """The panels in a row, which must leave room to name each value that is not a number."""
    names = 1 if knob.is_numeric else len(knob.levels(stats.trials))
    return min(style.MOST_ACROSS, max(1, _NAMES_ACROSS // names))


def _panels(figure: Figure, stats: StudyStats, knob: Knob) -> list[tuple[Axes, str]]:
    row = style.panels(figure, len(stats.metrics), _across(stats, knob))
    scenario, label = style.title_panels(row, stats.metrics), setting_name(knob.key, stats.trials)
    for axes in row:
        axes.set_xlabel(wrapped(label, 18))
    figure.supylabel(f"{scenario} score (%)".strip())
    return list(zip(row, stats.metrics, strict=True))


def _places(knob: Knob, values: list[Any], levels: list[Any]) -> np.ndarray:
    """Where values lie on the axis: at themselves, or at their index if they are not numbers."""
    return np.array(values if knob.is_numeric else [levels.index(value) for value in values], float)


def label_axis(axes: Axes, knob: Knob, levels: list[Any], which: str = "x") -> None:
    """Give an axis the knob's scale, and a tick at each value if there is room for that."""
    axis, places = axes.xaxis if which == "x" else axes.yaxis, _places(knob, levels, levels)
    if knob.is_log:
        style.log_axis(axes, which)
    is_few = knob.dimension.size <= _MOST_TICKS
    if not knob.is_numeric or (is_few and all(np.diff(knob.positions(levels)) > _LEAST_TICK_GAP)):
        axis.set_ticks(places, [tick_name(knob, level) for level in levels])
        axis.set_ticks([], minor=True)
    if not knob.is_numeric:
        axis.set_view_interval(-0.5, len(levels) - 0.5)


def tick_name(knob: Knob, value: Any) -> str:
    name = setting_value(knob.key, value).printed
    return name if len(name) <= 20 else f"…{name[-19:]}"


def _dots(
    axes: Axes,
    x: np.ndarray,
    values: np.ndarray,
    colour: str,
    is_feasible: bool = True,
    **more: Any,
) -> Any:
    is_crowded = values.size > _MANY_POINTS
    size, alpha = (2, 0.25) if is_crowded else (8, 0.7)
    x = np.repeat(x, values.shape[1])
    options: dict[str, Any] = dict(style.dot_colours(colour, is_feasible), alpha=alpha) | more
    return axes.scatter(x, values, size, rasterized=is_crowded, **options)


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
                (legend[status],) = axes.plot(at, floor, marker, ms=5, transform=on_the_axis)
        label_axis(axes, knob, levels)
        style.at_least_a_point(axes)
    legend_below(figure, legend)


def _draw_curve(axes: Axes, knob: Knob, curve: Curve, levels: list[Any]) -> Any:
    along = _places(knob, curve.values, levels)
    for lows, highs in ((curve.lows, curve.highs), curve.on_these_seeds):
        if knob.is_continuous:
            axes.fill_between(along, lows, highs, color=FITTED, alpha=0.15, linewidth=0)
        else:
            axes.vlines(along, lows, highs, color=FITTED, alpha=0.18, linewidth=5)
    line = "--" if knob.is_numeric else "_"
    means = np.where(curve.is_near, curve.means, np.nan)
    return axes.plot(along, means, line, color=FITTED, ms=7)[0]


def _series(stats: StudyStats, knob: Knob) -> dict[str, list[Trial]]:
    """The lines of a sweep's figure, by name. A line's cells differ only in this knob."""
    spec, series = stats.spec, dict[tuple[Any, ...], list[Trial]]()
    for trial in stats.trials:
        params = trial.record.params
        if knob.key in params and trial.status == "finished":
            rest = {key: value for key, value in params.items() if key != knob.key}
            series.setdefault(spec.cell_key(trial.record.variant, rest), []).append(trial)

    def name(trial: Trial) -> str:
        if trial.record.variant:
            return cell_label(spec, trial, without=[knob.key]).printed
        rest = {key: value for key, value in trial.record.params.items() if key != knob.key}
        return chosen_settings(rest, trial).printed

    return {name(trials[0]): trials for trials in series.values()}


def _draw_swept(stats: StudyStats, knob: Knob, figure: Figure) -> None:
    levels, series, legend = knob.levels(stats.trials), _series(stats, knob), {}
    if not knob.is_numeric:
        levels = [value for value in stats.spec.grid[knob.key] if value in levels]
    shifts = np.linspace(-0.2, 0.2, len(series)) * (len(series) > 1 and not knob.is_numeric)
    for axes, metric in _panels(figure, stats, knob):
        for index, (name, trials) in enumerate(series.items()):
            trials = [trial for trial in trials if metric in trial.means]
            if not trials:
                continue
            x = _places(knob, knob.values(trials), levels) + shifts[index]
            values = np.array([per_seed(trial, metric) for trial in trials])
            x, values = np.sort(x), values[np.argsort(x)]
            look = style.look(index, is_line=knob.is_numeric)
            _dots(axes, x, values, look["color"], marker=look["marker"], alpha=0.3)
            means, margins = values.mean(axis=1), [t_interval(row).margin for row in values]
            legend[name] = axes.errorbar(x, means, margins, elinewidth=0.6, **look)[0]
        label_axis(axes, knob, levels)
        style.at_least_a_point(axes)
    if len(legend) > 1:
        legend_below(figure, legend)
