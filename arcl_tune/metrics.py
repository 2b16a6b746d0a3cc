"""The table of metrics: how each is computed, in percent, and which direction is better.

A metric's full name is SPLIT/SCENARIO/NAME, such as val/class_il/robust_faa.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import sqrt
from statistics import fmean

SCENARIOS = ("class_il", "task_il")
ATTACKS = ("pgd", "autoattack", "rays", "adaptive", "adaptive_autoattack")

Matrix = Sequence[Sequence[float]]
"""matrix[t][j] is the accuracy on task j after task t. Joint training has the last row only."""


def mean_accuracy(row: Sequence[float], classes: Sequence[int] | None = None) -> float:
    """The mean of the first tasks' accuracies, each weighted by the task's number of `classes`."""
    weights = (classes or ())[: len(row)]
    # Equal weights could change the last bit.
    return fmean(row, weights if len(set(weights)) > 1 else None)


def final_average_accuracy(matrix: Matrix, classes: Sequence[int] | None = None) -> float:
    """The mean accuracy over all tasks, after the last one."""
    return mean_accuracy(matrix[-1], classes)


def balanced_faa(clean: Matrix, robust: Matrix) -> float:
    """The geometric mean of clean and robust FAA."""
    return sqrt(final_average_accuracy(clean) * final_average_accuracy(robust))


def forgetting(matrix: Matrix) -> float:
    """The mean drop from each task's best accuracy before the last task. It can be negative."""
    *earlier, final = matrix
    return fmean(max(row[j] for row in earlier[j:]) - final[j] for j in range(len(earlier)))


def learning(matrix: Matrix) -> float:
    """The mean accuracy on each task just after it was trained."""
    return fmean(row[-1] for row in matrix)


@dataclass(frozen=True)
class Metric:
    """One number for a run, from its accuracy matrices."""

    label: str  # as reports print it
    formula: Callable[..., float]
    matrices: tuple[str, ...]  # the formula's arguments: clean, robust or both
    sign: int = 1  # -1 if lower is better
    needs_task_sequence: bool = False  # two tasks or more, learnt one after another
    is_change: bool = False  # between two accuracies on a task, so it leaves out the last task


_change = partial(Metric, needs_task_sequence=True, is_change=True)

# In the order of a report's columns.
METRICS = {
    "balanced_faa": Metric("balanced FAA", balanced_faa, ("clean", "robust")),
    "clean_faa": Metric("clean FAA", final_average_accuracy, ("clean",)),
    "robust_faa": Metric("robust FAA", final_average_accuracy, ("robust",)),
    "clean_forgetting": _change("clean forgetting", forgetting, ("clean",), sign=-1),
    "robust_forgetting": _change("robust forgetting", forgetting, ("robust",), sign=-1),
    "clean_learning": Metric("clean learning", learning, ("clean",), needs_task_sequence=True),
}
# What `evaluate` adds is robust FAA under other attacks.
_UNDER_ATTACK = {f"{attack}_faa": METRICS["robust_faa"] for attack in (*ATTACKS, "worst")}


def metric_of(name: str) -> Metric:
    """The table's entry for a metric's full name."""
    short = name.rpartition("/")[2]
    return METRICS.get(short) or _UNDER_ATTACK[short]


def metric_names(split: str) -> list[str]:
    """The full names of the metrics that training gives."""
    return [f"{split}/{scenario}/{name}" for scenario in SCENARIOS for name in METRICS]


def summarise(matrices: Mapping[str, Matrix], split: str) -> dict[str, float]:
    """Every metric that the SPLIT/SCENARIO/clean and SPLIT/SCENARIO/robust matrices define."""
    values = {}
    for name in metric_names(split):
        metric, prefix = metric_of(name), name.rpartition("/")[0]
        arguments = [matrices[f"{prefix}/{kind}"] for kind in metric.matrices]
        if len(arguments[0]) > 1 or not metric.needs_task_sequence:
            values[name] = metric.formula(*arguments)
    return values
