"""One metric as a matrix of trials × seeds, with its seed noise and the tests between trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import stats

from arcl_tune.analysis import estimates
from arcl_tune.analysis.estimates import POWER_MARGIN, Interval, per_seed, t_interval, t_margin
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Trial

ERROR_RATE = 0.05
FEWEST_NEAR_THE_TOP = 4
_MOST_SAMPLED = 50

_brackets: dict[tuple[float, int, int], list[float]] = {}  # around each of Tukey's quantiles


@dataclass(frozen=True)
class Noise:
    """The variance of one run's score, apart from what its seed adds to every trial alike."""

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
    """One metric's values in finished trials, by trial and seed."""

    metric: str
    trials: list[Trial]

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([per_seed(trial, self.metric) for trial in self.trials], ndmin=2)

    @property
    def sign(self) -> int:
        return metric_of(self.metric).sign

    @cached_property
    def gains(self) -> np.ndarray:
        """Each trial's mean, signed so that higher is better."""
        return self.sign * self.values.mean(axis=1)

    @property
    def best(self) -> Trial:
        return self.trials[int(self.gains.argmax())]

    @property
    def seeds(self) -> int:
        return self.values.shape[1]

    @property
    def limits(self) -> tuple[float, float]:
        """The metric's possible range. A change such as forgetting can be negative."""
        return (-100 if metric_of(self.metric).is_change else 0), 100

    @cached_property
    def resolution(self) -> float:
        return resolution_of(self.trials, self.metric)

    @cached_property
    def noise(self) -> Noise | None:
        """The seed noise. It is at least one image, since seeds only agree exactly by rounding."""
        if not self.trials or (noise := noise_of(self.values)) is None:
            return None
        return Noise(max(noise.variance, self.resolution**2), noise.degrees)

    def difference(self, by_seed: np.ndarray, error_rate: float, resolution: float) -> Interval:
        """The interval that decides whether two trials differ, from their per-seed differences.

        It is the wider of Tukey's, which holds for all pairs at once on the pooled noise, and the
        pair's own paired-t interval, which holds when the gap itself varies from seed to seed.
        It is never narrower than the pair's own `resolution`.
        """
        least = max(resolution, self._tukey_hsd(error_rate))
        return t_interval(by_seed, 1 - error_rate, least)

    def seeds_to_settle(self, by_seed: np.ndarray, error_rate: float) -> int | None:
        """How many more seeds would detect this difference, if it is as large as measured."""
        if self.noise is None:
            return None
        gap, deviation = abs(float(by_seed.mean())), float(by_seed.std(ddof=1))
        usual = max(deviation, np.sqrt(2 * self._variance))

        def is_settled_by(seeds: int) -> bool:
            safe = gap - POWER_MARGIN * usual / np.sqrt(seeds)
            is_own = safe > t_margin(deviation, seeds, 1 - error_rate)
            return is_own and self._exceeds_tukey_hsd(safe, seeds, error_rate)

        return estimates.seeds_to_settle(self.seeds, is_settled_by)

    @cached_property
    def _variance(self) -> float:
        """The noise of all trials or, if larger, of the better half. Poor trials hardly vary."""
        assert self.noise
        top = np.argsort(-self.gains)[: max(FEWEST_NEAR_THE_TOP, len(self.trials) // 2)]
        return max(self.noise.variance, (noise_of(self.values[top]) or self.noise).variance)

    def _tukey_hsd(self, error_rate: float) -> float:
        """Tukey's honestly significant difference: the least gap that is real among all pairs."""
        if self.noise is None:
            return self.resolution
        quantile = tukey_quantile(error_rate, len(self.trials), self.noise.degrees)
        return max(self.resolution, quantile * float(np.sqrt(self._variance / self.seeds)))

    def _exceeds_tukey_hsd(self, gap: float, seeds: int, error_rate: float) -> bool:
        """Whether the gap would be real among all pairs with more seeds than there are.

        The quantile is slow to find. It falls as the seeds grow, so most gaps are beyond one of its
        two limits, and the others need only their own p-value.
        """
        assert self.noise
        trials, error = len(self.trials), float(np.sqrt(self._variance / seeds))
        if gap <= max(self.resolution, error * tukey_quantile(error_rate, trials, math.inf)):
            return False
        if gap > error * tukey_quantile(error_rate, trials, self.noise.degrees):
            return True
        return is_above_tukey_quantile(gap / error, error_rate, trials, (trials - 1) * (seeds - 1))


def resolution_of(trials: Sequence[Trial], metric: str) -> float:
    """The points by which one scored image moves the metric; 0 if unknown.

    It is the least over the trials, since balanced FAA moves far more where robust FAA is near 0.
    """
    sample = trials[:: 1 + len(trials) // _MOST_SAMPLED]
    return min(filter(None, (trial.runs[0].resolution(metric) for trial in sample)), default=0)


def is_above_tukey_quantile(value: float, error_rate: float, trials: int, degrees: int) -> bool:
    """Decided by the value's p-value, unless that of an earlier value settles it."""
    ends = _brackets.setdefault((error_rate, trials, degrees), [0.0, math.inf])
    if ends[0] < value < ends[1]:
        ends[int(stats.studentized_range.sf(value, trials, degrees) < error_rate)] = value
    return value >= ends[1]


@cache
def tukey_quantile(error_rate: float, trials: int, degrees: float) -> float:
    return float(stats.studentized_range.ppf(1 - error_rate, trials, degrees))
