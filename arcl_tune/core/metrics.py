"""Final average accuracy and forgetting, from accuracy matrices in percent."""

from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import fmean

from arcl_tune.config.metrics import SCENARIOS

Matrix = Sequence[Sequence[float]]
"""matrix[t][j] is the accuracy on task j after task t. Joint training has the last row only."""


def final_average_accuracy(matrix: Matrix) -> float:
    return fmean(matrix[-1])


def forgetting(matrix: Matrix) -> float:
    """The mean drop from each task's best accuracy before the last task. It can be negative."""
    *earlier, final = matrix
    return fmean(max(row[j] for row in earlier[j:]) - final[j] for j in range(len(earlier)))


def learning(matrix: Matrix) -> float:
    return fmean(row[-1] for row in matrix)


def summarise(matrices: Mapping[str, Matrix], split: str) -> dict[str, float]:
    """Every metric that the SPLIT/SCENARIO/clean and .../robust matrices define."""
    metrics = {}
    for scenario in SCENARIOS:
        prefix = f"{split}/{scenario}"
        clean, robust = matrices[f"{prefix}/clean"], matrices[f"{prefix}/robust"]
        clean_faa, robust_faa = final_average_accuracy(clean), final_average_accuracy(robust)
        metrics[f"{prefix}/balanced_faa"] = sqrt(clean_faa * robust_faa)
        metrics[f"{prefix}/clean_faa"] = clean_faa
        metrics[f"{prefix}/robust_faa"] = robust_faa
        if len(clean) > 1:
            metrics[f"{prefix}/clean_forgetting"] = forgetting(clean)
            metrics[f"{prefix}/robust_forgetting"] = forgetting(robust)
            metrics[f"{prefix}/clean_learning"] = learning(clean)
    return metrics
