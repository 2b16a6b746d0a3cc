"""Successive halving over seeds: a trial gets more of them only while it is among the best."""

import math
from collections.abc import Sequence

import numpy as np

from arcl_tune.config.spec import StudySpec
from arcl_tune.study.search.trial_scores import TrialScores


def rungs(spec: StudySpec) -> list[int]:
    """The numbers of seeds at which a trial is judged, and last all of them."""
    counts, count = [], 1
    while spec.stopping and count < len(spec.seeds):
        counts.append(count)
        count *= spec.stopping.factor
    return [*counts, len(spec.seeds)]


def goes_on(trial: TrialScores, earlier: Sequence[TrialScores], seeds: int, factor: int) -> bool:
    """Judged on the same seeds as its rivals. Later trials never count, so a verdict is final."""
    if not trial.finished_first(seeds):
        return False
    rivals = [rival.mean_of_first(seeds) for rival in earlier if rival.finished_first(seeds)]
    return is_among_best(trial.mean_of_first(seeds), rivals, factor)


def is_among_best(own: np.ndarray, rivals: Sequence[np.ndarray], factor: int) -> bool:
    """Within the best 1 / factor. A rival is ahead if it is at least as good on every objective."""
    ahead = sum(bool((rival >= own).all()) for rival in rivals)
    return ahead < math.ceil((len(rivals) + 1) / factor)
