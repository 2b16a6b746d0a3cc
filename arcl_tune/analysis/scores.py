"""One metric as a matrix of trials × seeds, and what seed noise allows to be said of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from arcl_tune.config.metrics import lower_is_better
from arcl_tune.study.snapshot import Trial

ERROR_RATE = 0.05
_FEWEST_NEAR_THE_TOP = 4


@dataclass(frozen=True)
class Noise:
    """Of one run, without what its seed adds to every trial alike."""

    variance: float
    degrees: int


def noise_of(values: np.ndarray) -> Noise | None:
    trials, seeds = values.shape
    if not (degrees := (trials - 1) * (seeds - 1)) > 0:
        return None
    residuals = values - values.mean(axis=0) - values.mean(axis=1, keepdims=True) + values.mean()
    return Noise(float(np.square(residuals).sum() / degrees), degrees)


@dataclass(frozen=True)
class Scores:
    metric: str
    trials: list[Trial]

    @classmethod
    def of(cls, trials: Sequence[Trial], metric: str) -> "Scores":
        """The finished trials that have the metric. Cells that share their runs count once."""
        distinct: dict[str, Trial] = {}
        for trial in trials:
            if metric in trial.means:
                distinct.setdefault(trial.record.fingerprint, trial)
        return cls(metric, list(distinct.values()))

    @cached_property
    def values(self) -> np.ndarray:
        rows = [[run.metrics[self.metric] for run in trial.runs] for trial in self.trials]
        return np.array(rows, ndmin=2)

    @property
    def sign(self) -> int:
        return -1 if lower_is_better(self.metric) else 1

    @cached_property
    def gains(self) -> np.ndarray:
        """Each trial's mean, signed so that higher is better."""
        return self.sign * self.values.mean(axis=1)

    @property
    def best(self) -> Trial:
        return self.trials[int(self.gains.argmax())]

    @cached_property
    def noise(self) -> Noise | None:
        return noise_of(self.values) if self.trials else None

    def least_real_gap(self, error_rate: float = ERROR_RATE) -> float | None:
        """Tukey's: among identical trials, any two differ by more only at this rate."""
        if (noise := self.noise) is None:
            return None
        trials, seeds = self.values.shape
        # Collapsed trials hardly vary, and must not make the good ones look precise.
        top = np.argsort(-self.gains)[: max(_FEWEST_NEAR_THE_TOP, trials // 2)]
        near_the_top = noise_of(self.values[top]) or noise
        variance = max(noise.variance, near_the_top.variance)
        quantile = stats.studentized_range.ppf(1 - error_rate, trials, noise.degrees)
        return float(quantile * np.sqrt(variance / seeds))

    def tied_with_best(self, gap: float, confidence: float) -> list[Trial]:
        """Best first. `gap` rests on pooled noise, so a trial's own differences must agree."""
        order = np.argsort(-self.gains, kind="stable")
        lags = self.sign * (self.values[order[0]] - self.values)
        seeds = lags.shape[1]
        doubt = stats.t.ppf(confidence, seeds - 1) * lags.std(axis=1, ddof=1) / np.sqrt(seeds)
        is_behind = lags.mean(axis=1) > np.maximum(gap, doubt) + 1e-9
        return [self.trials[row] for row in order if not is_behind[row]]
