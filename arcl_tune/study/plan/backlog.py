"""How many runs of which kinds a study has left to train."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from arcl_tune.config.keys import Values
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.plan.forecast import Forecast
from arcl_tune.study.search.halving import rungs
from arcl_tune.study.search.proposals import propose_at_random, results_awaited
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.store.snapshot import Snapshot, Trial

_POINTS_SAMPLED = 24


@dataclass(frozen=True)
class Backlog:
    """The work of a sweep, or of one variant of a search."""

    runs: int  # distinct ones, done or not
    left: list[tuple[Values, float]]  # the settings of typical runs, and how many are left of each
    longest_chain: float  # how many of them must follow one another


def backlogs(stored: Snapshot, forecast: Forecast, slots: int) -> list[Backlog]:
    """The work that is left of a study, without the runs that it will take from other studies."""
    if stored.study.spec.kind != "search":
        cells = {trial.record.fingerprint: trial for trial in forecast.cells(stored)}.values()
        left = [(trial.record.settings, _runs_left(trial)) for trial in cells]
        return [Backlog(len(cells) * len(stored.study.spec.seeds), left, 0)]
    searches = stored.searches().values()
    return [_of_search(search, forecast, math.ceil(slots / len(searches))) for search in searches]


def _of_search(stored: Snapshot, forecast: Forecast, slots: int) -> Backlog:
    spec, count = stored.study.spec, stored.study.trial_count
    trials = enumerate(forecast.search(stored, slots))
    begun = {n: trial for n, trial in trials if any(r.is_settled or r.progress for r in trial.runs)}
    left = sum(
        _runs_left(begun[number]) if number in begun else _expected_seeds(spec, number)
        for number in range(count)
    )
    points, runs = list(_random_points(spec)), stored.planned_runs
    chain = _longest_chain(spec, count, slots) * left / runs
    return Backlog(runs, [(values, left / len(points)) for values in points], chain)


def _runs_left(trial: Trial) -> float:
    return sum(1 - run.progress for run in trial.runs if not run.is_settled)


def _random_points(spec: StudySpec) -> Iterator[Values]:
    """The first points of a random search, which stand for those that the sampler will choose."""
    points: list[TrialScores] = []
    for _ in range(int(min(spec.trials, spec.point_count, _POINTS_SAMPLED))):
        points.append(TrialScores(propose_at_random(spec, points), [], np.empty(0)))
        yield spec.resolve(points[-1].params)


def _expected_seeds(spec: StudySpec, number: int) -> float:
    """How many seeds this trial is expected to train, if trials come in no order of merit.

    With several objectives hardly any trial is behind another, so none is taken to be pruned.
    """
    if len(spec.objectives) > 1:
        return len(spec.seeds)
    counts, rivals = rungs(spec), number + 1
    expected = float(counts[0])
    for done, goal in pairwise(counts):
        assert spec.stopping
        rivals = math.ceil(rivals / spec.stopping.factor)
        expected += (goal - done) * rivals / (number + 1)
    return expected


def _longest_chain(spec: StudySpec, trials: int, slots: int) -> int:
    """How many runs must follow one another, because proposals wait for results."""
    ends = [0]
    for number in range(trials):
        ends.append(ends[results_awaited(spec, number, slots)] + len(rungs(spec)))
    return ends[-1]
