"""Accuracy task by task."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from arcl_tune.analysis.comparisons import cell_name
from arcl_tune.analysis.report.blocks import PageSection, Plot
from arcl_tune.analysis.report.style import PALETTE, WIDTH, legend_below
from arcl_tune.analysis.report.words import SCENARIO_NAMES
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.study.store.snapshot import Trial

_MATRICES = {
    f"{scenario}/{kind}": f"{name} {kind}"
    for scenario, name in SCENARIO_NAMES.items()
    for kind in ("clean", "robust")
}
_MOST_NUMBERED_TASKS = 6


def section(evidence: StudyStats) -> PageSection:
    if not (ranked := evidence.ranked):
        return PageSection("Task by task")
    finished = [trial for trial in evidence.trials if trial.status == "finished"]
    if evidence.is_search:
        shown = _distinct([*ranked[:3], ranked[len(ranked) // 2], ranked[-1]])
        matrices, which = ranked[:1], "the three best trials, the median and the worst"
    else:
        shown = _distinct([finished[0], *(finished if len(finished) <= len(PALETTE) else ranked)])
        shown, matrices = shown[: len(PALETTE)], _distinct([finished[0], ranked[0]])
        which = (
            "each cell" if len(finished) <= len(PALETTE) else "the first cell and the highest ones"
        )
    curves = (
        f"Mean accuracy on the tasks so far, for {which}, with one standard deviation over seeds."
    )
    tiles = "Accuracy on each task (across) after training each task (down), as means over seeds."
    return PageSection(
        "Task by task",
        [
            Plot("task_by_task", curves, (WIDTH, 3.5), partial(_draw_curves, evidence, shown)),
            Plot(
                "matrices",
                tiles,
                (WIDTH, 2.7 * len(matrices)),
                partial(_draw_matrices, evidence, matrices),
            ),
        ],
    )


def _distinct(trials: list[Trial]) -> list[Trial]:
    return list({trial.record.fingerprint: trial for trial in trials}.values())


def _name(evidence: StudyStats, trial: Trial) -> str:
    name = cell_name(evidence.spec, trial)
    if evidence.is_search:
        return f"trial {trial.record.number}" + f": {name}" * (len(evidence.knobs) < 3)
    return name


def _matrices(trial: Trial, name: str) -> np.ndarray:
    """Seeds × after task × on task. Joint training has the last row only."""
    tasks = len(trial.runs[0].tasks[-1].accuracies[name])
    matrices = np.full((len(trial.runs), tasks, tasks), np.nan)
    for matrix, run in zip(matrices, trial.runs, strict=True):
        for row in (task.accuracies[name] for task in run.tasks):
            matrix[len(row) - 1, : len(row)] = row
    return matrices


def _draw_curves(evidence: StudyStats, trials: list[Trial], figure: Figure) -> None:
    row, lines = figure.subplots(1, len(_MATRICES), sharey=True), {}
    for axes, (name, title) in zip(row, _MATRICES.items(), strict=True):
        for trial, colour in zip(trials, PALETTE, strict=False):
            matrices = _matrices(trial, name)
            after = np.flatnonzero(~np.isnan(matrices[0, :, 0]))
            curves = np.nanmean(matrices[:, after], axis=2)
            mean, sd = curves.mean(axis=0), curves.std(axis=0, ddof=len(curves) > 1)
            (lines[_name(evidence, trial)],) = axes.plot(after + 1, mean, ".-", color=colour)
            axes.fill_between(
                after + 1, mean - sd, mean + sd, color=colour, alpha=0.12, linewidth=0
            )
        axes.set(title=title, xlabel="tasks trained", ylim=(0, 102))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    row[0].set_ylabel("accuracy, %")
    legend_below(figure, list(lines.values()), list(lines))


def _draw_matrices(evidence: StudyStats, trials: list[Trial], figure: Figure) -> None:
    for part, trial in zip(
        figure.subfigures(len(trials), squeeze=False)[:, 0], trials, strict=True
    ):
        part.suptitle(_name(evidence, trial), fontsize=9.5)
        row = part.subplots(1, len(_MATRICES))
        for axes, (name, title) in zip(row, _MATRICES.items(), strict=True):
            matrix = _matrices(trial, name).mean(axis=0)
            edges = (0.5, len(matrix) + 0.5, len(matrix) + 0.5, 0.5)
            image = axes.imshow(matrix, "Blues", vmin=0, vmax=100, extent=edges)
            axes.set_title(title)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(6, integer=True))
            for (after, on), value in np.ndenumerate(matrix):
                if len(matrix) <= _MOST_NUMBERED_TASKS and not np.isnan(value):
                    ink = "white" if value > 60 else "black"
                    axes.text(
                        on + 1,
                        after + 1,
                        f"{value:.0f}",
                        ha="center",
                        va="center",
                        color=ink,
                        fontsize=8,
                    )
        part.colorbar(image, ax=list(row), label="accuracy, %", shrink=0.85)
