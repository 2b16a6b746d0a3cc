"""All trials side by side: the ranking, the clean-robust front and the search's progress."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from arcl_tune.analysis import ranking
from arcl_tune.analysis.attack_sets import in_worst_faa
from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.estimates import on_all_images
from arcl_tune.analysis.report import style, worst_cases
from arcl_tune.analysis.report.blocks import Block, Plot, Table, TableRows
from arcl_tune.analysis.report.labels import (
    cell_label,
    metric_heading,
    setting_heading,
    setting_value,
)
from arcl_tune.analysis.report.lettering import label_points, legend_below, wrapped
from arcl_tune.analysis.report.style import COLUMN, FITTED, MEASURED, MUTED, PALETTE
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import metric_name
from arcl_tune.metrics import METRICS, table_columns
from arcl_tune.study.store.snapshot import Trial

_MOST_ACROSS = 3
_MOST_LABELS = 12
_MOST_ERROR_BARS = 100


def blocks(stats: StudyStats, answer: Answer) -> Iterator[Block]:
    yield from front(stats)
    if stats.is_search and stats.finished:
        caption = (
            "Each trial's mean score, in the order in which the trials were proposed. The line is "
            "the best score so far, which can also rise by luck."
        )
        caption += " Infeasible trials are hollow, and do not count." if stats.infeasible else ""
        size = style.inches(len(stats.spec.objectives), 2.0, _MOST_ACROSS)
        yield Plot("progress", caption, size, partial(_draw_progress, stats))
        yield table(stats, answer)


def front(stats: StudyStats) -> Iterator[Plot]:
    """The figure of clean against robust FAA."""
    if len(stats.finished) < 2:
        return
    caption = (
        "Clean against robust FAA. Each dot is a trial's mean, and bars show one standard "
        "deviation over seeds. The line joins the trials that no other trial beats on both."
    )
    if stats.is_search:
        caption += " The numbers are those of the trials."
    if stats.variants:
        caption = (
            "Clean against robust FAA on the validation split. Each dot is a trial's mean. A line "
            "joins the trials that no other trial of their variant beats on both, and each "
            "variant's best trial has a large mark."
        )
    if stats.infeasible:
        caption += " Infeasible trials are hollow, and do not count. A dotted line is a constraint."
    draw = _draw_variants if stats.variants else _draw_front
    yield Plot("pareto", caption, (COLUMN, 2.6), partial(draw, stats))


def table(stats: StudyStats, answer: Answer) -> Table:
    """A search's trials in rank order."""
    # A combination of clean and robust scores gets a column only if it is an objective.
    others = [name for name in table_columns() if len(METRICS[name].matrices) == 1]
    further = (f"{stats.scenario}/{name}" for name in others + stats.strong_scores)
    metrics = list(dict.fromkeys([*stats.metrics, *further]))
    behind = {each.trial for each in answer.against_best if each.verdict == "worse"}
    not_behind = "tied" if len(stats.spec.seeds) > 1 else "untested"
    rows: TableRows = []
    unranked = [trial for trial in stats.trials if trial.status != "finished"]
    trials = stats.ranked + stats.infeasible + unranked
    for trial in trials:
        values = ((knob.key, trial.record.params.get(knob.key)) for knob in stats.knobs)
        settings = (None if value is None else setting_value(key, value) for key, value in values)
        standing = "behind" if trial.record.number in behind else not_behind
        state: str = trial.status
        if trial.status == "finished":
            state = standing if stats.is_feasible(trial) else "infeasible"
        scores = (on_all_images(trial, name) for name in metrics)
        rows.append([trial.record.number, *settings, *scores, state])
    names = [metric_heading(name, stats.scenario) for name in metrics]
    knobs = (setting_heading(knob.key, stats.trials) for knob in stats.knobs)
    columns = ["trial", *knobs, *names, "standing"]
    caption = (
        f"All trials, ranked by {metric_name(stats.spec.objectives[0])}. Scores are in percent, as "
        "mean ± standard deviation over seeds. A tied trial is within seed noise of the best."
    )
    if stats.infeasible:
        caption += " Infeasible trials follow the others, the nearest to the constraints first."
    whole = Table("trials", caption, columns, rows, digits=1)
    return worst_cases.apart(whole, list(map(in_worst_faa, trials)))


def _dots(
    axes: Axes, stats: StudyStats, point: Callable[[Trial], Any], colour: str, marker: str = "o"
) -> None:
    """A dot at each finished trial's point, which is hollow if the trial is infeasible."""
    size = 11 if len(stats.finished) <= _MOST_ERROR_BARS else 3
    for trials, is_feasible in ((stats.ranked, True), (stats.infeasible, False)):
        x, y = np.reshape([point(trial) for trial in trials], (-1, 2)).T
        axes.scatter(x, y, size, marker=marker, zorder=3, **style.dot_colours(colour, is_feasible))


def _clean_against_robust(stats: StudyStats, figure: Figure) -> tuple[Axes, list[str]]:
    """The axes of the two metrics, with their constraints drawn."""
    axes, metrics = figure.subplots(), [f"{stats.scenario}/{n}_faa" for n in ("clean", "robust")]
    axes.set(xlabel=style.metric_label(metrics[0]), ylabel=style.metric_label(metrics[1]))
    for metric, which in zip(metrics, "xy", strict=True):
        style.mark_bounds(axes, stats.spec.constraints.get(metric), which)
    return axes, metrics


def _draw_variants(stats: StudyStats, figure: Figure) -> None:
    axes, metrics = _clean_against_robust(stats, figure)
    legend = {}
    for index, (name, part) in enumerate(stats.variants.items()):
        look = style.look(index)
        _dots(axes, part, lambda t: [t.means[m] for m in metrics], look["color"], look["marker"])
        front = ranking.pareto_front(part.ranked, metrics)
        axes.plot(*([t.means[m] for t in front] for m in metrics), markersize=0, **look)
        best = ([trial.means[m] for trial in part.ranked[:1]] for m in metrics)
        (legend[name],) = axes.plot(*best, ms=6.5, mec="black", mew=0.6, zorder=4, **look)
    legend_below(figure, legend)


def _draw_front(stats: StudyStats, figure: Figure) -> None:
    axes, metrics = _clean_against_robust(stats, figure)
    scores = [stats.scores(metric) for metric in metrics]
    trials, (x, y) = scores[0].trials, (each.values.mean(axis=1) for each in scores)
    if len(stats.spec.seeds) > 1 and len(x) <= _MOST_ERROR_BARS:
        x_sd, y_sd = (each.values.std(axis=1, ddof=1) for each in scores)
        axes.errorbar(x, y, y_sd, x_sd, fmt="none", color=MUTED, linewidth=0.5, alpha=0.6)

    def point(trial: Trial) -> tuple[float, float]:
        return trial.means[metrics[0]], trial.means[metrics[1]]

    front = ranking.pareto_front(list(filter(stats.is_feasible, trials)), metrics)
    (line,) = axes.plot(*([t.means[m] for t in front] for m in metrics), color=FITTED, zorder=2.5)
    if not stats.is_search and len(trials) <= len(PALETTE):
        line.set_color("black")  # since each cell has a colour
        legend = {}
        for index, trial in enumerate(trials):
            name, look = cell_label(stats.spec, trial).printed, style.look(index, is_line=False)
            (legend[name],) = axes.plot(*point(trial), ms=5, zorder=4, **look)
        legend_below(figure, legend)
        return
    line.set(marker="D", zorder=4)
    _dots(axes, stats, point, MEASURED)
    named = trials if len(trials) <= _MOST_LABELS else front[:: 1 + len(front) // _MOST_LABELS]
    if not stats.is_search:
        key = (f"{trial.record.number}: {cell_label(stats.spec, trial).printed}" for trial in named)
        legend_below(figure, dict.fromkeys(key, Line2D([], [], linestyle="")))
    if named:
        label_points(axes, {str(trial.record.number): point(trial) for trial in named}, figure)


def _number_and_score(metric: str, trial: Trial) -> tuple[int, float]:
    return trial.record.number, trial.means[metric]


def _draw_progress(stats: StudyStats, figure: Figure) -> None:
    row = style.panels(figure, len(stats.spec.objectives), _MOST_ACROSS)
    for axes, metric in zip(row, stats.spec.objectives, strict=True):
        scores = stats.scores(metric)
        numbers = [trial.record.number for trial in scores.trials]
        _dots(axes, stats, partial(_number_and_score, metric), MEASURED)
        gains = np.where([stats.is_feasible(t) for t in scores.trials], scores.gains, np.nan)
        best_so_far = scores.sign * np.fmax.accumulate(gains)
        axes.step(numbers, best_so_far, where="post", color=MUTED)
        axes.set(xlabel="trial", ylabel=wrapped(style.metric_label(metric), 26))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
