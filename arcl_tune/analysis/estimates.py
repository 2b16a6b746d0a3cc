"""A mean over seeds, with its spread or its interval."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Trial

CONFIDENCE = 0.95
POWER_MARGIN = float(special.ndtri(0.8))  # standard errors to spare, to pass four times in five
MOST_MORE_SEEDS = 10  # a call that needs more is not close
ROUNDING = 1e-9

Verdict = Literal["better", "worse", "no detectable difference"]


@dataclass(frozen=True)
class Spread:
    """A mean over seeds and its standard deviation."""

    mean: float
    sd: float | None  # the sample standard deviation; None with one seed


@dataclass(frozen=True)
class Interval:
    """A mean over seeds and its confidence interval. With one seed, the ends are None."""

    mean: float
    low: float | None
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and self.low * self.high > 0

    def verdict(self, metric: str) -> Verdict:
        """What this gap in a metric says of its first side."""
        if not self.excludes_zero:
            return "no detectable difference"
        return "better" if metric_of(metric).sign * self.mean > 0 else "worse"

    @property
    def margin(self) -> float:
        return 0 if self.high is None else self.high - self.mean


def per_seed(trial: Trial, metric: str) -> np.ndarray:
    return np.array([run.metrics[metric] for run in trial.runs])


def has_all_images(trial: Trial, metric: str) -> bool:
    """Whether the trial has the metric, and not only from an attack on a part of the images."""
    run = trial.runs[0]
    attacks = (run.attacks[name] for name, _ in run.basis_of(metric))
    return metric in trial.means and all(attack.is_on_every_image for attack in attacks)


def spread_of(trial: Trial, metric: str) -> Spread:
    return spread(per_seed(trial, metric))


def on_all_images(trial: Trial, metric: str) -> Spread | None:
    """A trial's score if it was measured on all images, and so compares with robust FAA."""
    return spread_of(trial, metric) if has_all_images(trial, metric) else None


def spread(values: Iterable[float]) -> Spread:
    sample = np.fromiter(values, float)
    return Spread(float(sample.mean()), float(sample.std(ddof=1)) if len(sample) > 1 else None)


def t_interval(
    values: Iterable[float], confidence: float = CONFIDENCE, least_margin: float = 0
) -> Interval:
    """The t interval of a mean. For per-seed differences it is the paired-t interval.

    A bootstrap would be too narrow with so few seeds.
    """
    sample = np.fromiter(values, float)
    mean = float(sample.mean())
    if len(sample) < 2:
        return Interval(mean, None, None)
    margin = t_margin(float(sample.std(ddof=1)), len(sample), confidence)
    margin = max(margin, least_margin) + ROUNDING
    return Interval(mean, mean - margin, mean + margin)


def t_margin(deviation: float, seeds: int, confidence: float = CONFIDENCE) -> float:
    return float(special.stdtrit(seeds - 1, (1 + confidence) / 2) * deviation / np.sqrt(seeds))


def seeds_to_settle(seeds: int, is_settled_by: Callable[[int], bool]) -> int | None:
    """How many more seeds would settle a close call, or None if it is not close."""
    if not is_settled_by(seeds + MOST_MORE_SEEDS):
        return None
    return 1 + bisect_left(range(seeds + 1, seeds + MOST_MORE_SEEDS), True, key=is_settled_by)
