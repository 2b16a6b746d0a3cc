"""The little that proposing and stopping need to know of a trial."""

from dataclasses import dataclass

import numpy as np

from arcl_tune.config.keys import Values
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.records import RunRecord, Status
from arcl_tune.study.store.snapshot import Trial


@dataclass(frozen=True)
class TrialScores:
    params: Values
    statuses: list[Status]  # by seed
    gains: np.ndarray  # seeds × objectives, signed so that higher is better; NaN unless finished

    @classmethod
    def of(cls, trial: Trial, objectives: list[str]) -> "TrialScores":
        def gain(run: RunRecord, metric: str) -> float:
            return run.metrics.get(metric, np.nan) * metric_of(metric).sign

        gains = [[gain(run, metric) for metric in objectives] for run in trial.runs]
        return cls(trial.record.params, [run.status for run in trial.runs], np.array(gains))

    def finished_first(self, seeds: int) -> bool:
        return all(status == "finished" for status in self.statuses[:seeds])

    def mean_of_first(self, seeds: int) -> np.ndarray:
        return self.gains[:seeds].mean(axis=0)
