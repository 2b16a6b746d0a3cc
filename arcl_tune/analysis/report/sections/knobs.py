"""Each metric against each knob."""

import itertools
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arcl_tune.analysis.curves import Curve, curve_of
from arcl_tune.analysis.estimates import t_interval
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.report.blocks import PageSection, Plot
from arcl_tune.analysis.report.style import (
    FITTED,
    MEASURED,
    PALETTE,
    WIDTH,
    at_least_a_point,
    legend_below,
    log_axis,
)
from arcl_tune.analysis.report.words import metric_name
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.keys import format_point, format_value
from arcl_tune.study.store.snapshot import Trial

_MANY_POINTS = 400
_MOST_TICKS = 8


def section(evidence: StudyStats) -> PageSection:
    knobs = [knob for knob in evidence.knobs if len(knob.levels(evidence.ranked)) > 1]
    blocks: list[str | Plot] = []
    for knob in knobs:
        name, size = f"knob_{knob.key.replace('.', '_')}", (WIDTH, 3.0)
        if evidence.is_search:
            caption = (
                f"Against {knob.key}. Dots are measured, one for each seed. The dashed line is "
                "fitted, and drawn only near a trial. The darker 95% band is for these seeds. The "
                "lighter one is for the mean over all possible seeds, and allows for a cliff."
                + " The fit averages over the other knobs, which scatter the dots."
                * (len(knobs) > 1)
            )
            blocks.append(Plot(name, caption, size, partial(_draw_searched, evidence, knob)))
        elif len(_series(evidence, knob)) <= len(PALETTE):
            caption = (
                f"Against {knob.key}. Dots are measured, one for each seed. Lines only join their "
                "means, and bars are 95% t intervals."
            )
            blocks.append(Plot(name, caption, (WIDTH, 3.4), partial(_draw_swept, evidence, knob)))
        else:
            blocks.append(
                f"{knob.key} has too many combinations with the rest to draw; see the tables."
            )
    return PageSection("Each knob", blocks)


def _panels(figure: Figure, evidence: StudyStats, knob: Knob) -> list[tuple[Axes, str]]:
    row = figure.subplots(1, len(evidence.metrics), squeeze=False)[0]
    for axes, metric in zip(row, evidence.metrics, strict=True):
        axes.set(title=metric_name(metric, evidence.scenario), xlabel=knob.key)
    row[0].set_ylabel(f"{metric_name(evidence.metrics[0]).split()[0]}, %")
    return list(zip(row, evidence.metrics, strict=True))


def places(knob: Knob, values: list[Any], levels: list[Any]) -> np.ndarray:
    return np.array(values if knob.is_numeric else [levels.index(value) for value in values], float)


def label_axis(axes: Axes, knob: Knob, levels: list[Any], which: str = "x") -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    if knob.is_log:
        log_axis(axes, which)
    if not knob.is_numeric or knob.dimension.size <= _MOST_TICKS:
        texts = [f"{level:g}" if knob.is_numeric else format_value(level)[-24:] for level in levels]
        is_crowded = which == "x" and sum(map(len, texts)) > 16
        turn: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
        axis.set_ticks(places(knob, levels, levels), texts, **turn)
        axis.set_ticks([], minor=True)


def _dots(axes: Axes, x: np.ndarray, values: np.ndarray, colour: str) -> Any:
    is_crowded = values.size > _MANY_POINTS
    return axes.scatter(
        np.repeat(x, values.shape[1]),
        values.ravel(),
        s=3 if is_crowded else 13,
        color=colour,
        alpha=0.25 if is_crowded else 0.65,
        linewidths=0,
        rasterized=is_crowded,
    )


def _draw_searched(evidence: StudyStats, knob: Knob, figure: Figure) -> None:
    levels, legend = knob.levels(evidence.trials), {}
    reading = [trial for trial in evidence.trials if knob.key in trial.record.params]
    for axes, metric in _panels(figure, evidence, knob):
        scores, model = evidence.scores(metric), evidence.model(metric)
        own = knob.values(scores.trials)
        reads = [row for row, value in enumerate(own) if value is not None]
        x = places(knob, [own[row] for row in reads], levels)
        legend["measured"] = _dots(axes, x, scores.values[reads], MEASURED)
        if model and knob in model.knobs:
            legend["fitted"] = _draw_curve(axes, knob, curve_of(model, knob), levels)
        for status, marker in (("diverged", "kx"), ("pruned", "k|")):
            if unranked := [trial for trial in reading if trial.status == status]:
                at, floor = places(knob, knob.values(unranked), levels), [0.03] * len(unranked)
                (legend[status],) = axes.plot(
                    at, floor, marker, transform=axes.get_xaxis_transform()
                )
        label_axis(axes, knob, levels)
        at_least_a_point(axes)
    legend_below(figure, list(legend.values()), list(legend))


def _draw_curve(axes: Axes, knob: Knob, curve: Curve, levels: list[Any]) -> Any:
    along = places(knob, curve.values, levels)
    for lows, highs in ((curve.lows, curve.highs), curve.on_these_seeds):
        if knob.is_continuous:
            axes.fill_between(along, lows, highs, color=FITTED, alpha=0.12, linewidth=0)
        else:
            axes.vlines(along, lows, highs, color=FITTED, alpha=0.18, linewidth=7)
    style = "--" if knob.is_numeric else "_"
    return axes.plot(along, np.where(curve.is_near, curve.means, np.nan), style, color=FITTED)[0]


def _series(evidence: StudyStats, knob: Knob) -> dict[str, list[Trial]]:
    """Cells that differ in this knob alone."""
    series: dict[str, list[Trial]] = {}
    for trial in evidence.trials:
        params = trial.record.params
        if knob.key in params and trial.status == "finished":
            rest = {k: params[k] for k in evidence.spec.grid if k != knob.key and k in params}
            name = ", ".join(filter(None, (trial.record.variant, format_point(rest))))
            series.setdefault(name, []).append(trial)
    return series


def _draw_swept(evidence: StudyStats, knob: Knob, figure: Figure) -> None:
    levels, series, legend = knob.levels(evidence.trials), _series(evidence, knob), {}
    if not knob.is_numeric:
        levels = [value for value in evidence.spec.grid[knob.key] if value in levels]
    shifts = np.linspace(-0.2, 0.2, len(series)) * (len(series) > 1 and not knob.is_numeric)
    for axes, metric in _panels(figure, evidence, knob):
        for (name, trials), colour, shift in zip(series.items(), itertools.cycle(PALETTE), shifts):
            trials = [trial for trial in trials if metric in trial.means]
            if not trials:
                continue
            x = places(knob, knob.values(trials), levels) + shift
            values = np.array([[run.metrics[metric] for run in trial.runs] for trial in trials])
            x, values = np.sort(x), values[np.argsort(x)]
            _dots(axes, x, values, colour)
            margins = [0 if i.high is None else i.high - i.mean for i in map(t_interval, values)]
            style = "-" if knob.is_numeric else "_"
            means = values.mean(axis=1)
            legend[name] = axes.errorbar(x, means, margins, fmt=style, color=colour, elinewidth=0.6)
        label_axis(axes, knob, levels)
        at_least_a_point(axes)
    if len(legend) > 1:
        legend_below(figure, list(legend.values()), list(legend))
