"""A mean over seeds, with its spread or its interval."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None  # the sample standard deviation; None with one seed


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float | None
    high: float | None


def spread(values: Iterable[float]) -> Spread:
    sample = np.fromiter(values, float)
    return Spread(float(sample.mean()), float(sample.std(ddof=1)) if len(sample) > 1 else None)


def t_interval(values: Iterable[float]) -> Interval:
    """Of per-seed differences, this is the paired-t interval. A bootstrap would be too narrow."""
    sample = np.fromiter(values, float)
    mean = float(sample.mean())
    if len(sample) < 2:
        return Interval(mean, None, None)
    quantile = stats.t.ppf((1 + CONFIDENCE) / 2, len(sample) - 1)
    half = float(quantile * sample.std(ddof=1) / np.sqrt(len(sample)))
    return Interval(mean, mean - half, mean + half)
