"""What the sampler and successive halving know of a trial."""

from dataclasses import dataclass

import numpy as np

from arcl_tune.config.keys import Values
from arcl_tune.config.spec import StudySpec
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.records import RunRecord, Status
from arcl_tune.study.store.snapshot import Trial


@dataclass(frozen=True)
class TrialScores:
    """A trial's point in the space, and the status and objective values of each seed."""

    params: Values
    statuses: list[Status]  # by seed
    by_seed: np.ndarray  # seeds × objectives, signed so that higher is better; NaN unless finished
    seeds_started: int = 0  # counted up to the last seed whose run has started
    excesses: np.ndarray | None = None  # seeds × the constraints' bounds; at most 0 where met
    results_known: int | None = None  # as in its record

    @classmethod
    def of(cls, trial: Trial, spec: StudySpec) -> "TrialScores":
        """The scores of a trial, for the search or the variant's search that it belongs to."""

        def scores(run: RunRecord) -> list[float]:
            return [metric_of(n).sign * run.metrics.get(n, np.nan) for n in spec.objectives]

        def excesses(run: RunRecord) -> list[float]:
            constraints = spec.constraints.items()
            return [
                e for n, bounds in constraints for e in bounds.excesses(run.metrics.get(n, np.nan))
            ]

        runs = trial.runs
        return cls(
            {key: value for key, value in trial.record.params.items() if key in spec.space},
            [run.status for run in runs],
            np.array([scores(run) for run in runs]),
            max((n for n, run in enumerate(runs, start=1) if run.started_at), default=0),
            np.array([excesses(run) for run in runs]) if spec.constraints else None,
            trial.record.results_known,
        )

    def finished_first(self, seeds: int) -> bool:
        return all(status == "finished" for status in self.statuses[:seeds])

    def mean_of_first(self, seeds: int) -> np.ndarray:
        return self.by_seed[:seeds].mean(axis=0)

    def violation_of_first(self, seeds: int) -> float:
        """By how many points in all the mean of the first seeds misses the constraints."""
        if self.excesses is None:
            return 0
        return float(self.excesses[:seeds].mean(axis=0).round(9).clip(min=0).sum())
