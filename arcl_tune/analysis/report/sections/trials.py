"""All trials side by side: the ranking, the clean-robust front and the search's progress."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from arcl_tune.analysis import ranking
from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.estimates import on_all_images
from arcl_tune.analysis.report.blocks import Block, Plot, Table, TableRows
from arcl_tune.analysis.report.style import FITTED, MEASURED, MUTED, WIDTH, panels
from arcl_tune.analysis.study_stats import MAIN_METRICS, StudyStats
from arcl_tune.analysis.words import cell_name, metric_name
from arcl_tune.config.keys import format_value
from arcl_tune.metrics import METRICS

_MOST_LABELS = 12
_MOST_ERROR_BARS = 100
_LABEL_SHARE = 0.07  # of an axis


def blocks(stats: StudyStats, answer: Answer) -> Iterator[Block]:
    if len(stats.ranked) > 1:
        caption = (
            "Clean against robust FAA. Each dot is a trial's mean, and bars show one standard "
            "deviation over seeds. The line joins the trials that no other trial beats on both."
        )
        size = (6.5 if stats.is_search else 8.5, 4.0)
        yield Plot("pareto", caption, size, partial(_draw_front, stats))
    if stats.is_search and stats.ranked:
        caption = (
            "Each trial's mean score, in the order in which the trials were proposed. The line is "
            "the best score so far, which can also rise by luck."
        )
        size = (min(WIDTH, 6.5 * len(stats.spec.objectives)), 2.8)
        yield Plot("progress", caption, size, partial(_draw_progress, stats))
        yield _table(stats, answer)


def _table(stats: StudyStats, answer: Answer) -> Table:
    # A combination of clean and robust scores gets a column only if it is an objective.
    others = [n for n, m in METRICS.items() if n not in MAIN_METRICS and len(m.matrices) == 1]
    further = (f"{stats.scenario}/{name}" for name in others + stats.strong_scores)
    metrics = list(dict.fromkeys([*stats.metrics, *further]))
    behind = {each.trial for each in answer.against_best if each.verdict == "worse"}
    rows: TableRows = []
    for trial in stats.ranked + [t for t in stats.trials if t.status != "finished"]:
        values = (trial.record.params.get(knob.key) for knob in stats.knobs)
        settings = (None if value is None else format_value(value) for value in values)
        standing = "behind" if trial.record.number in behind else "tied"
        state = standing if trial.status == "finished" else trial.status
        scores = (on_all_images(trial, name) for name in metrics)
        rows.append([trial.record.number, *settings, *scores, state])
    names = [metric_name(name, stats.scenario) for name in metrics]
    columns = ["trial", *(knob.key for knob in stats.knobs), *names, "standing"]
    caption = (
        f"All trials, ranked by {metric_name(stats.spec.objectives[0])}. Scores are in percent, as "
        "mean ± standard deviation over seeds. A tied trial is within seed noise of the best."
    )
    return Table("trials", caption, columns, rows, digits=1)


def _draw_front(stats: StudyStats, figure: Figure) -> None:
    axes, metrics = figure.subplots(), [f"{stats.scenario}/{n}_faa" for n in ("clean", "robust")]
    scores = [stats.scores(metric) for metric in metrics]
    x, y = (each.values.mean(axis=1) for each in scores)
    if len(stats.spec.seeds) > 1 and len(x) <= _MOST_ERROR_BARS:
        x_sd, y_sd = (each.values.std(axis=1, ddof=1) for each in scores)
        axes.errorbar(x, y, y_sd, x_sd, fmt="none", color=MUTED, linewidth=0.5, alpha=0.6)
    axes.scatter(x, y, 16, MEASURED, linewidths=0, zorder=3)
    front = ranking.pareto_front(scores[0].trials, metrics)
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
    axes.set(xlabel=f"{metric_name(metrics[0])}, %", ylabel=f"{metric_name(metrics[1])}, %")


def _draw_progress(stats: StudyStats, figure: Figure) -> None:
    row = panels(figure, len(stats.spec.objectives))
    for axes, metric in zip(row, stats.spec.objectives, strict=True):
        scores = stats.scores(metric)
        numbers = [trial.record.number for trial in scores.trials]
        axes.scatter(numbers, scores.sign * scores.gains, 14, MEASURED, linewidths=0)
        best_so_far = scores.sign * np.maximum.accumulate(scores.gains)
        axes.step(numbers, best_so_far, where="post", color=MUTED)
        axes.set(xlabel="trial", ylabel=f"{metric_name(metric, stats.scenario)}, %")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
