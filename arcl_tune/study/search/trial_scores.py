"""What the sampler and successive halving know of a trial."""

from dataclasses import dataclass

import numpy as np

from arcl_tune.config.keys import Values
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.records import Status
from arcl_tune.study.store.snapshot import Trial


@dataclass(frozen=True)
class TrialScores:
    """A trial's point in the space, and the status and objective values of each seed."""

    params: Values
    statuses: list[Status]  # by seed
    by_seed: np.ndarray  # seeds × objectives, signed so that higher is better; NaN unless finished
    seeds_started: int = 0  # counted up to the last seed whose run has started

    @classmethod
    def of(cls, trial: Trial, objectives: list[str]) -> "TrialScores":
        runs, signs = trial.runs, [metric_of(name).sign for name in objectives]
        scores = np.array([[run.metrics.get(name, np.nan) for name in objectives] for run in runs])
        started = max((n for n, run in enumerate(runs, start=1) if run.started_at), default=0)
        return cls(trial.record.params, [run.status for run in runs], scores * signs, started)

    def finished_first(self, seeds: int) -> bool:
        return all(status == "finished" for status in self.statuses[:seeds])

    def mean_of_first(self, seeds: int) -> np.ndarray:
        return self.by_seed[:seeds].mean(axis=0)
