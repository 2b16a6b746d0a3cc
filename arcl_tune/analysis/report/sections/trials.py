"""All trials side by side: the ranking, the clean-robust front and the search's progress."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from arcl_tune.analysis import ranking
from arcl_tune.analysis.attack_sets import in_worst_faa
from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.estimates import on_all_images
from arcl_tune.analysis.report import worst_cases
from arcl_tune.analysis.report.blocks import Block, Plot, Table, TableRows
from arcl_tune.analysis.report.style import (
    FITTED,
    MEASURED,
    MUTED,
    PALETTE,
    WIDTH,
    dot_colours,
    mark_bounds,
    panels,
    shortened,
)
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import cell_name, metric_name
from arcl_tune.config.keys import format_value
from arcl_tune.metrics import METRICS, table_columns
from arcl_tune.study.store.snapshot import Trial

_MOST_LABELS = 12
_MOST_ERROR_BARS = 100
_LABEL_SHARE = 0.07  # of an axis


def blocks(stats: StudyStats, answer: Answer) -> Iterator[Block]:
    yield from front(stats)
    if stats.is_search and stats.finished:
        caption = (
            "Each trial's mean score, in the order in which the trials were proposed. The line is "
            "the best score so far, which can also rise by luck."
        )
        caption += " Infeasible trials are hollow, and do not count." if stats.infeasible else ""
        size = (min(WIDTH, 6.5 * len(stats.spec.objectives)), 2.8)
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
    if stats.variants:
        caption = (
            "Clean against robust FAA on the validation split. Each dot is a trial's mean. A line "
            "joins the trials that no other trial of their variant beats on both, and a star marks "
            "each variant's best trial."
        )
    if stats.infeasible:
        caption += " Infeasible trials are hollow, and do not count. A dotted line is a constraint."
    size = (6.5 if stats.is_search and not stats.variants else 8.5, 4.0)
    draw = _draw_variants if stats.variants else _draw_front
    yield Plot("pareto", caption, size, partial(draw, stats))


def table(stats: StudyStats, answer: Answer) -> Table:
    """A search's trials in rank order."""
    # A combination of clean and robust scores gets a column only if it is an objective.
    others = [name for name in table_columns() if len(METRICS[name].matrices) == 1]
    further = (f"{stats.scenario}/{name}" for name in others + stats.strong_scores)
    metrics = list(dict.fromkeys([*stats.metrics, *further]))
    behind = {each.trial for each in answer.against_best if each.verdict == "worse"}
    rows: TableRows = []
    unranked = [trial for trial in stats.trials if trial.status != "finished"]
    trials = stats.ranked + stats.infeasible + unranked
    for trial in trials:
        values = (trial.record.params.get(knob.key) for knob in stats.knobs)
        settings = (None if value is None else format_value(value) for value in values)
        standing = "behind" if trial.record.number in behind else "tied"
        state: str = trial.status
        if trial.status == "finished":
            state = standing if stats.is_feasible(trial) else "infeasible"
        scores = (on_all_images(trial, name) for name in metrics)
        rows.append([trial.record.number, *settings, *scores, state])
    names = [metric_name(name, stats.scenario) for name in metrics]
    columns = ["trial", *(knob.key for knob in stats.knobs), *names, "standing"]
    caption = (
        f"All trials, ranked by {metric_name(stats.spec.objectives[0])}. Scores are in percent, as "
        "mean ± standard deviation over seeds. A tied trial is within seed noise of the best."
    )
    if stats.infeasible:
        caption += " Infeasible trials follow the others, the nearest to the constraints first."
    whole = Table("trials", caption, columns, rows, digits=1)
    return worst_cases.apart(whole, list(map(in_worst_faa, trials)))


def _dots(axes: Axes, stats: StudyStats, point: Callable[[Trial], Any], colour: str) -> None:
    """A dot at each finished trial's point, which is hollow if the trial is infeasible."""
    for trials, is_feasible in ((stats.ranked, True), (stats.infeasible, False)):
        x, y = np.reshape([point(trial) for trial in trials], (-1, 2)).T
        axes.scatter(x, y, 16, zorder=3, **dot_colours(colour, is_feasible))


def _clean_against_robust(stats: StudyStats, figure: Figure) -> tuple[Axes, list[str]]:
    """The axes of the two metrics, with their constraints drawn."""
    axes, metrics = figure.subplots(), [f"{stats.scenario}/{n}_faa" for n in ("clean", "robust")]
    axes.set(xlabel=f"{metric_name(metrics[0])}, %", ylabel=f"{metric_name(metrics[1])}, %")
    for metric, which in zip(metrics, "xy", strict=True):
        mark_bounds(axes, stats.spec.constraints.get(metric), which)
    return axes, metrics


def _draw_variants(stats: StudyStats, figure: Figure) -> None:
    axes, metrics = _clean_against_robust(stats, figure)
    lines, names = [], []
    for (name, part), colour in zip(stats.variants.items(), itertools.cycle(PALETTE)):
        _dots(axes, part, lambda trial: [trial.means[m] for m in metrics], colour)
        front = ranking.pareto_front(part.ranked, metrics)
        axes.plot(*([t.means[m] for t in front] for m in metrics), color=colour, linewidth=1)
        best = ([trial.means[m] for trial in part.ranked[:1]] for m in metrics)
        lines += axes.plot(*best, "*", color=colour, ms=12, mec="black", mew=0.5, zorder=4)
        names.append(shortened(name))
    figure.legend(lines, names, loc="outside right upper")


def _draw_front(stats: StudyStats, figure: Figure) -> None:
    axes, metrics = _clean_against_robust(stats, figure)
    scores = [stats.scores(metric) for metric in metrics]
    x, y = (each.values.mean(axis=1) for each in scores)
    if len(stats.spec.seeds) > 1 and len(x) <= _MOST_ERROR_BARS:
        x_sd, y_sd = (each.values.std(axis=1, ddof=1) for each in scores)
        axes.errorbar(x, y, y_sd, x_sd, fmt="none", color=MUTED, linewidth=0.5, alpha=0.6)
    _dots(axes, stats, lambda trial: [trial.means[m] for m in metrics], MEASURED)
    front = ranking.pareto_front(list(filter(stats.is_feasible, scores[0].trials)), metrics)
    axes.plot(*([t.means[m] for t in front] for m in metrics), "o-", color=FITTED, zorder=4, ms=5)
    named = scores[0].trials if len(x) <= _MOST_LABELS else front[:_MOST_LABELS]
    labels: dict[tuple[float, float], list[str]] = {}  # dots that crowd together share one
    reach = _LABEL_SHARE * np.ptp([x, y], axis=1)
    for trial in named:
        point = (trial.means[metrics[0]], trial.means[metrics[1]])
        near = (other for other in labels if (abs(np.subtract(other, point)) <= reach).all())
        labels.setdefault(next(near, point), []).append(str(trial.record.number))
    for point, numbers in labels.items():
        text = ", ".join(numbers)
        axes.annotate(text, point, (3, 3), textcoords="offset points", fontsize=8, zorder=5)
    if not stats.is_search:
        key = "\n".join(f"{t.record.number}  {cell_name(stats.spec, t)[:50]}" for t in named)
        axes.text(1.03, 1, key, transform=axes.transAxes, va="top", linespacing=1.6)


def _number_and_score(metric: str, trial: Trial) -> tuple[int, float]:
    return trial.record.number, trial.means[metric]


def _draw_progress(stats: StudyStats, figure: Figure) -> None:
    row = panels(figure, len(stats.spec.objectives))
    for axes, metric in zip(row, stats.spec.objectives, strict=True):
        scores = stats.scores(metric)
        numbers = [trial.record.number for trial in scores.trials]
        _dots(axes, stats, partial(_number_and_score, metric), MEASURED)
        gains = np.where([stats.is_feasible(t) for t in scores.trials], scores.gains, np.nan)
        best_so_far = scores.sign * np.fmax.accumulate(gains)
        axes.step(numbers, best_so_far, where="post", color=MUTED)
        axes.set(xlabel="trial", ylabel=f"{metric_name(metric, stats.scenario)}, %")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
