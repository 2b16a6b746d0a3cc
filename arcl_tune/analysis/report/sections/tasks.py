"""Accuracy task by task: the figures, and the tables of AIA and BWT."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from arcl_tune.analysis.ranking import distinct
from arcl_tune.analysis.report.blocks import Plot, Table, TableRows
from arcl_tune.analysis.report.labels import cell_label, chosen_settings, metric_heading
from arcl_tune.analysis.report.lettering import legend_below, wrapped
from arcl_tune.analysis.report.sections.cells import score_rows
from arcl_tune.analysis.report.style import PALETTE, WIDTH, look
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import SCENARIO_NAMES
from arcl_tune.metrics import SHOWN_APART, mean_accuracy
from arcl_tune.study.store.records import RunRecord
from arcl_tune.study.store.snapshot import Trial

_MATRICES = {
    f"{scenario}/{kind}": f"{name} {kind}"
    for scenario, name in SCENARIO_NAMES.items()
    for kind in ("clean", "robust")
}
_MOST_NUMBERED_TASKS = 5
AIA_AND_BWT = (
    "Average incremental accuracy (AIA) is the accuracy on the tasks trained so far, averaged over "
    "the ends of all tasks. Backward transfer (BWT) is the mean change in an earlier task's "
    "accuracy since it was trained. Higher is better for both."
)


def blocks(stats: StudyStats) -> Iterator[Plot | Table]:
    if not (ranked := stats.ranked):
        return
    finished = [trial for trial in stats.trials if trial.status == "finished"]
    if stats.variants:
        best = {trial.record.variant: trial for trial in reversed(ranked)}
        shown = [best[name] for name in stats.variants if name in best][: len(PALETTE)]
        matrices, which = ranked[:1], "the best trial of each variant"
        if len(best) > len(shown):
            which = f"the best trials of the first {len(shown)} variants"
    elif stats.is_search:
        shown = distinct([*ranked[:3], ranked[len(ranked) // 2], ranked[-1]])
        matrices, which = ranked[:1], "the three best trials, the median trial and the worst"
        which += " of the feasible ones" if stats.infeasible else ""
    else:
        all_fit = len(finished) <= len(PALETTE)
        shown = distinct([finished[0], *(finished if all_fit else ranked)])[: len(PALETTE)]
        matrices = distinct([finished[0], ranked[0]])
        which = "each cell" if all_fit else "the first cell and the best cells"
    yield curves_plot(stats, shown, which)
    caption = "The mean accuracy over seeds on each task (column) after training each task (row)."
    size = (WIDTH, 1.85 * len(matrices))
    yield Plot("matrices", caption, size, partial(_draw_matrices, stats, matrices))
    if stats.is_search:
        yield from _incremental(stats, shown, which)
    else:
        yield from _incremental(stats, finished, "each cell")


def curves_plot(stats: StudyStats, trials: list[Trial], which: str) -> Plot:
    """The figure of these trials' accuracy after each task. `which` names them in its caption."""
    caption = f"The mean accuracy on the tasks trained so far, for {which}."
    if any(trial.runs[0].task_classes for trial in trials):
        caption += " Each task is weighted by its number of classes."
    caption += " Bands show one standard deviation over seeds."
    return Plot("task_by_task", caption, (WIDTH, 1.9), partial(_draw_curves, stats, trials))


def _incremental(stats: StudyStats, trials: list[Trial], which: str) -> Iterator[Table]:
    """A table for each scenario, of the trials that learn several tasks one after another."""
    if not (trials := [trial for trial in trials if len(trial.runs[0].tasks) > 1]):
        return
    for scenario, title in SCENARIO_NAMES.items():
        metrics = [f"{stats.spec.split}/{scenario}/{name}" for name in SHOWN_APART]
        rows: TableRows = score_rows(stats, trials, metrics)
        columns = ["cell", *(metric_heading(metric, scenario) for metric in metrics)]
        if stats.is_search:
            rows = [[t.record.number, *row] for t, row in zip(trials, rows, strict=True)]
            columns[:1] = ["trial", "settings"]
        caption = (
            f"The {title} AIA and BWT of {which}, in percent, as mean ± standard deviation over "
            f"seeds. {AIA_AND_BWT}"
        )
        yield Table(f"incremental_{scenario}", caption, columns, rows)


def trial_name(stats: StudyStats, trial: Trial) -> str:
    """A trial's name in a legend."""
    if not stats.is_search:
        return cell_label(stats.spec, trial).printed
    record = trial.record
    name = record.variant or chosen_settings(record.params, trial).printed
    is_short = name and (stats.variants or len(stats.knobs) < 3)
    return f"trial {record.number}: {name}" if is_short else f"trial {record.number}"


def _matrices(trial: Trial, name: str) -> np.ndarray:
    """Accuracies as seeds × after task × on task. Joint training has only the last row."""
    tasks = len(trial.runs[0].tasks[-1].accuracies[name])
    matrices = np.full((len(trial.runs), tasks, tasks), np.nan)
    for matrix, run in zip(matrices, trial.runs, strict=True):
        for row in (task.accuracies[name] for task in run.tasks):
            matrix[len(row) - 1, : len(row)] = row
    return matrices


def _curve(run: RunRecord, name: str) -> list[float]:
    return [mean_accuracy(task.accuracies[name], run.task_classes) for task in run.tasks]


def _draw_curves(stats: StudyStats, trials: list[Trial], figure: Figure) -> None:
    row, lines = figure.subplots(1, len(_MATRICES), sharey=True), {}
    for axes, (name, title) in zip(row, _MATRICES.items(), strict=True):
        for index, trial in enumerate(trials):
            after = [len(task.accuracies[name]) for task in trial.runs[0].tasks]
            curves = np.array([_curve(run, name) for run in trial.runs])
            mean, sd = curves.mean(axis=0), curves.std(axis=0, ddof=len(curves) > 1)
            (line,) = axes.plot(after, mean, markevery=1 + len(after) // 11, **look(index))
            axes.fill_between(after, mean - sd, mean + sd, color=line.get_color(), alpha=0.1, lw=0)
            lines[trial_name(stats, trial)] = line
        axes.set(title=title, xlabel="tasks trained", ylim=(0, 102))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    row[0].set_ylabel("accuracy (%)")
    legend_below(figure, lines)


def _draw_matrices(stats: StudyStats, trials: list[Trial], figure: Figure) -> None:
    parts = figure.subfigures(len(trials), squeeze=False)[:, 0]
    for part, trial in zip(parts, trials, strict=True):
        part.suptitle(wrapped(trial_name(stats, trial), 90))
        row = part.subplots(1, len(_MATRICES), sharey=True)
        row[0].set_ylabel("after task")
        for axes, (name, title) in zip(row, _MATRICES.items(), strict=True):
            matrix = _matrices(trial, name).mean(axis=0)
            edges = (0.5, len(matrix) + 0.5, len(matrix) + 0.5, 0.5)
            image = axes.imshow(matrix, "Blues", vmin=0, vmax=100, extent=edges, aspect="auto")
            axes.set(title=title, xlabel="on task")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            for (after, on), value in np.ndenumerate(matrix):
                if len(matrix) <= _MOST_NUMBERED_TASKS and not np.isnan(value):
                    ink = "white" if value > 60 else "black"
                    text = f"{value:.0f}"
                    axes.text(on + 1, after + 1, text, ha="center", va="center", color=ink)
        part.colorbar(image, ax=list(row), label="accuracy (%)", pad=0.02)
