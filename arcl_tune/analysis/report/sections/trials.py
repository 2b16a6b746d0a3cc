"""All trials side by side: the ranking, the clean-robust front and the search's progress."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from arcl_tune.analysis import ranking
from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.comparisons import cell_name
from arcl_tune.analysis.report.blocks import PageSection, Plot, Table, TableValue
from arcl_tune.analysis.report.style import FITTED, MEASURED, MUTED, WIDTH
from arcl_tune.analysis.report.words import metric_name, on_all_images
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.keys import format_value

_MOST_LABELS = 12
_MOST_ERROR_BARS = 100
_LABEL_SHARE = 0.07  # of an axis


def section(evidence: StudyStats, answer: Answer) -> PageSection:
    blocks: list[Table | Plot] = []
    if len(evidence.ranked) > 1:
        caption = (
            "Clean against robust FAA. Each dot is a trial's mean, with one standard deviation "
            "over seeds; the line joins those that no other beats on both."
        )
        blocks.append(
            Plot(
                "pareto",
                caption,
                (6.5 if evidence.is_search else 8.5, 4.0),
                partial(_draw_front, evidence),
            )
        )
    if evidence.is_search and evidence.ranked:
        caption = (
            "Each trial's mean in the order proposed, and the best so far, which luck also raises."
        )
        width = min(WIDTH, 6.5 * len(evidence.spec.objectives))
        blocks += [
            Plot("progress", caption, (width, 2.8), partial(_draw_progress, evidence)),
            _table(evidence, answer),
        ]
    return PageSection("Trials" if evidence.is_search else "Clean against robust", blocks)


def _table(evidence: StudyStats, answer: Answer) -> Table:
    metric = evidence.spec.objectives[0]
    metrics = list(dict.fromkeys([*evidence.metrics, f"{evidence.scenario}/clean_learning"]))
    metrics += [f"{evidence.scenario}/{name}" for name in evidence.strong_scores]
    behind = {each.trial for each in answer.against_best if each.verdict == "worse"}
    rows: list[list[TableValue]] = []
    for trial in evidence.ranked + [t for t in evidence.trials if t.status != "finished"]:
        values = (trial.record.params.get(knob.key) for knob in evidence.knobs)
        standing = "behind" if trial.record.number in behind else "tied"
        rows.append(
            [
                trial.record.number,
                *(None if value is None else format_value(value) for value in values),
                *(on_all_images(trial, name) for name in metrics),
                standing if trial.status == "finished" else trial.status,
            ]
        )
    names = [metric_name(name, evidence.scenario) for name in metrics]
    caption = (
        f"Trials by {metric_name(metric)}, as mean ± standard deviation over seeds, in percent. "
        "A tied trial cannot be told from the best."
    )
    return Table(
        "trials", caption, ["trial", *(k.key for k in evidence.knobs), *names, "standing"], rows, 1
    )


def _draw_front(evidence: StudyStats, figure: Figure) -> None:
    axes, metrics = figure.subplots(), [f"{evidence.scenario}/{n}_faa" for n in ("clean", "robust")]
    scores = [evidence.scores(metric) for metric in metrics]
    x, y = (each.values.mean(axis=1) for each in scores)
    if len(evidence.spec.seeds) > 1 and len(x) <= _MOST_ERROR_BARS:
        x_sd, y_sd = (each.values.std(axis=1, ddof=1) for each in scores)
        axes.errorbar(x, y, y_sd, x_sd, fmt="none", color=MUTED, linewidth=0.5, alpha=0.6)
    axes.scatter(x, y, 16, MEASURED, linewidths=0, zorder=3)
    front = ranking.pareto_front(scores[0].trials, metrics)
    axes.plot(
        *([t.means[m] for t in front] for m in metrics), "o-", color=FITTED, zorder=4, markersize=5
    )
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
    if not evidence.is_search:
        key = "\n".join(f"{t.record.number}  {cell_name(evidence.spec, t)[:50]}" for t in named)
        axes.text(1.03, 1, key, transform=axes.transAxes, va="top", linespacing=1.6)
    axes.set(xlabel=f"{metric_name(metrics[0])}, %", ylabel=f"{metric_name(metrics[1])}, %")


def _draw_progress(evidence: StudyStats, figure: Figure) -> None:
    row = figure.subplots(1, len(evidence.spec.objectives), squeeze=False)[0]
    for axes, metric in zip(row, evidence.spec.objectives, strict=True):
        scores = evidence.scores(metric)
        numbers = [trial.record.number for trial in scores.trials]
        axes.scatter(numbers, scores.sign * scores.gains, 14, MEASURED, linewidths=0)
        axes.step(
            numbers, scores.sign * np.maximum.accumulate(scores.gains), where="post", color=MUTED
        )
        axes.set(xlabel="trial", ylabel=f"{metric_name(metric, evidence.scenario)}, %")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
