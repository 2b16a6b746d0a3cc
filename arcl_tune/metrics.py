"""The table of metrics: how each is computed, in percent, and which direction is better.

A metric's full name is SPLIT/SCENARIO/NAME, such as val/class_il/robust_faa.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import fsum, sqrt
from statistics import fmean

SCENARIOS = ("class_il", "task_il")
ATTACKS = ("pgd", "autoattack", "rays", "adaptive", "adaptive_autoattack")

Matrix = Sequence[Sequence[float]]
"""matrix[t][j] is the accuracy on task j after task t. Joint training has the last row only."""
TaskClasses = Sequence[int] | None
"""Each task's number of classes, by which FAA and AIA weigh it. None stands for equal tasks."""


def mean_accuracy(row: Sequence[float], classes: TaskClasses = None) -> float:
    """The mean of the first tasks' accuracies, each weighted by the task's number of classes."""
    weights = (classes or ())[: len(row)]
    if len(set(weights)) < 2:  # equal weights could change the last bit
        return fmean(row)
    # Not fmean's weights, whose last bit depends on Python's version.
    return fsum(value * weight for value, weight in zip(row, weights, strict=True)) / sum(weights)


def final_average_accuracy(matrix: Matrix, classes: TaskClasses = None) -> float:
    """The mean accuracy over all tasks, after the last one."""
    return mean_accuracy(matrix[-1], classes)


def average_incremental_accuracy(matrix: Matrix, classes: TaskClasses = None) -> float:
    """The mean accuracy over the tasks so far, averaged over the ends of all tasks."""
    return fmean(mean_accuracy(row, classes) for row in matrix)


def balanced_faa(clean: Matrix, robust: Matrix, classes: TaskClasses = None) -> float:
    """The geometric mean of clean and robust FAA."""
    return sqrt(final_average_accuracy(clean, classes) * final_average_accuracy(robust, classes))


def forgetting(matrix: Matrix) -> float:
    """The mean drop from each task's best accuracy before the last task. It can be negative."""
    *earlier, final = matrix
    return fmean(max(row[j] for row in earlier[j:]) - final[j] for j in range(len(earlier)))


def backward_transfer(matrix: Matrix) -> float:
    """The mean rise from each earlier task's accuracy just after it was trained. Often negative."""
    *earlier, final = matrix
    return fmean(final[j] - row[j] for j, row in enumerate(earlier))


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
    weighs_classes: bool = False  # whether the formula also takes each task's number of classes
    is_incremental: bool = False  # a mean over the ends of all tasks


_change = partial(Metric, needs_task_sequence=True, is_change=True)
_faa = partial(Metric, weighs_classes=True)
_aia = partial(Metric, weighs_classes=True, needs_task_sequence=True, is_incremental=True)

# In the order of a report's columns.
METRICS = {
    "balanced_faa": _faa("balanced FAA", balanced_faa, ("clean", "robust")),
    "clean_faa": _faa("clean FAA", final_average_accuracy, ("clean",)),
    "robust_faa": _faa("robust FAA", final_average_accuracy, ("robust",)),
    "clean_forgetting": _change("clean forgetting", forgetting, ("clean",), sign=-1),
    "robust_forgetting": _change("robust forgetting", forgetting, ("robust",), sign=-1),
    "clean_learning": Metric("clean learning", learning, ("clean",), needs_task_sequence=True),
    "clean_aia": _aia("clean AIA", average_incremental_accuracy, ("clean",)),
    "robust_aia": _aia("robust AIA", average_incremental_accuracy, ("robust",)),
    "clean_bwt": _change("clean BWT", backward_transfer, ("clean",)),
    "robust_bwt": _change("robust BWT", backward_transfer, ("robust",)),
}
# A report has tables of these, and shows them elsewhere only as an objective or a constraint.
SHOWN_APART = ("clean_aia", "robust_aia", "clean_bwt", "robust_bwt")
# What `evaluate` adds is robust FAA under other attacks.
_UNDER_ATTACK = {f"{attack}_faa": METRICS["robust_faa"] for attack in (*ATTACKS, "worst")}


def metric_of(name: str) -> Metric:
    """The table's entry for a metric's full name."""
    short = name.rpartition("/")[2]
    return METRICS.get(short) or _UNDER_ATTACK[short]


def metric_names(split: str) -> list[str]:
    """The full names of the metrics that training gives."""
    return [f"{split}/{scenario}/{name}" for scenario in SCENARIOS for name in METRICS]


def table_columns(asked_for: Iterable[str] = ()) -> list[str]:
    """The short names of a table's metrics, given the full names of objectives and constraints."""
    names = {name.rpartition("/")[2] for name in asked_for}
    return [name for name in METRICS if name not in SHOWN_APART or name in names]


def summarise(
    matrices: Mapping[str, Matrix], split: str, classes: TaskClasses = None
) -> dict[str, float]:
    """Every metric that the SPLIT/SCENARIO/clean and SPLIT/SCENARIO/robust matrices define."""
    values = {}
    for name in metric_names(split):
        metric, prefix = metric_of(name), name.rpartition("/")[0]
        arguments = [matrices[f"{prefix}/{kind}"] for kind in metric.matrices]
        if len(arguments[0]) > 1 or not metric.needs_task_sequence:
            weights = [classes] if metric.weighs_classes else []
            values[name] = metric.formula(*arguments, *weights)
    return values
