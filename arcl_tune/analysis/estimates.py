"""A mean over seeds, with its spread or its interval."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

CONFIDENCE = 0.95
POWER_MARGIN = float(stats.norm.ppf(0.8))  # standard errors to spare, to pass four times in five
MOST_MORE_SEEDS = 10  # a call that needs more is not close
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None  # the sample standard deviation; None with one seed


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float | None
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and self.low * self.high > 0


def spread(values: Iterable[float]) -> Spread:
    sample = np.fromiter(values, float)
    return Spread(float(sample.mean()), float(sample.std(ddof=1)) if len(sample) > 1 else None)


def t_interval(
    values: Iterable[float], confidence: float = CONFIDENCE, least_margin: float = 0
) -> Interval:
    """Of per-seed differences, this is the paired-t interval. A bootstrap would be too narrow."""
    sample = np.fromiter(values, float)
    mean = float(sample.mean())
    if len(sample) < 2:
        return Interval(mean, None, None)
    margin = t_margin(float(sample.std(ddof=1)), len(sample), confidence)
    margin = max(margin, least_margin) + _ROUNDING
    return Interval(mean, mean - margin, mean + margin)


def t_margin(deviation: float, seeds: int, confidence: float = CONFIDENCE) -> float:
    return float(special.stdtrit(seeds - 1, (1 + confidence) / 2) * deviation / np.sqrt(seeds))


def seeds_to_settle(seeds: int, is_settled_by: Callable[[int], bool]) -> int | None:
    """How many more than `seeds` it takes, or None if the call is not close."""
    if not is_settled_by(seeds + MOST_MORE_SEEDS):
        return None
    return 1 + bisect_left(range(seeds + 1, seeds + MOST_MORE_SEEDS), True, key=is_settled_by)
