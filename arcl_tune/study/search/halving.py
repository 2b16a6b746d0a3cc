"""Successive halving over seeds: a trial gets more seeds only while it is among the best."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from arcl_tune.config.spec import StudySpec
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.store.records import SETTLED


def rungs(spec: StudySpec) -> list[int]:
    """The numbers of seeds after which a trial is judged, followed by the number of all seeds."""
    counts, count = [], 1
    while spec.stopping and count < len(spec.seeds):
        counts.append(count)
        count *= spec.stopping.factor
    return [*counts, len(spec.seeds)]


def next_rung(spec: StudySpec, trial: TrialScores) -> range:
    """The positions in `spec.seeds` of the first rung that the trial has not completed, if any."""
    every = (range(*ends) for ends in pairwise([0, *rungs(spec)]))
    return next((r for r in every if any(trial.statuses[i] not in SETTLED for i in r)), range(0))


def verdict(
    spec: StudySpec,
    trial: TrialScores,
    earlier: Sequence[TrialScores],
    busy: Iterable[TrialScores] = (),
) -> Literal["train", "wait", "prune"]:
    """Whether the trial trains its next rung. `busy` are the earlier trials that are under way.

    A trial is compared with the earlier trials only, on the same seeds, and waits for the busy
    ones. So timing cannot change a verdict, and a verdict is final.
    """
    done = next_rung(spec, trial).start
    if "pruned" in trial.statuses:
        return "prune"
    if not spec.stopping or not done or trial.seeds_started > done:
        return "train"
    if not all(rival.finished_first(done) for rival in busy):
        return "wait"
    if not trial.finished_first(done):
        return "prune"
    rivals = [rival for rival in earlier if rival.finished_first(done)]
    ahead = sum(_is_ahead(rival, trial, done) for rival in rivals)
    return "train" if ahead < math.ceil((len(rivals) + 1) / spec.stopping.factor) else "prune"


def _is_ahead(rival: TrialScores, trial: TrialScores, seeds: int) -> bool:
    """Whether a rival is nearer to the constraints, or else as near and nowhere worse."""
    theirs, ours = rival.violation_of_first(seeds), trial.violation_of_first(seeds)
    if theirs != ours:
        return theirs < ours
    return bool((rival.mean_of_first(seeds) >= trial.mean_of_first(seeds)).all())
