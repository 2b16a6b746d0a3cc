"""The little that proposing and stopping need to know of a trial."""

from dataclasses import dataclass

import numpy as np

from arcl_tune.config.keys import Values
from arcl_tune.config.metrics import lower_is_better
from arcl_tune.study.records import RunRecord, Status
from arcl_tune.study.snapshot import Trial


@dataclass(frozen=True)
class Standing:
    params: Values
    statuses: list[Status]  # by seed
    gains: np.ndarray  # seeds × objectives, signed so that higher is better; NaN unless finished

    @classmethod
    def of(cls, trial: Trial, objectives: list[str]) -> "Standing":
        def gain(run: RunRecord, metric: str) -> float:
            return run.metrics.get(metric, np.nan) * (-1 if lower_is_better(metric) else 1)

        gains = [[gain(run, metric) for metric in objectives] for run in trial.runs]
        return cls(trial.record.params, [run.status for run in trial.runs], np.array(gains))

    def finished_first(self, seeds: int) -> bool:
        return all(status == "finished" for status in self.statuses[:seeds])

    def mean_of_first(self, seeds: int) -> np.ndarray:
        return self.gains[:seeds].mean(axis=0)
