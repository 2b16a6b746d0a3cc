"""The interval of the gap between two rows of different studies, paired by seed or not."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from arcl_tune.analysis.cross_study.entries import Entry, Training, trainings_of
from arcl_tune.analysis.cross_study.pairs import Pair, on_seeds
from arcl_tune.analysis.cross_study.protocols import Protocol
from arcl_tune.analysis.estimates import ROUNDING, Interval, per_seed
from arcl_tune.analysis.scores import (
    FEWEST_NEAR_THE_TOP,
    Noise,
    Scores,
    resolution_of,
    tukey_quantile,
)
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Trial


@dataclass
class Family:
    """The finished rows of one protocol. Their intervals hold for all pairs of them at once."""

    entries: list[Entry]
    error_rate: float

    def __post_init__(self) -> None:
        self._paired: dict[object, Scores] = {}
        self._cut: dict[object, list[tuple[Trial, frozenset[Training]]]] = {}
        self._unpaired: dict[object, UnpairedScores] = {}

    def gap(self, pair: Pair, metric: str) -> Interval | None:
        """The interval that decides whether the rows differ; None unless both have the metric."""
        one, other = pair.sides
        if metric not in one.means or metric not in other.means:
            return None
        if one.runs[0].basis_of(metric) != other.runs[0].basis_of(metric):
            return None  # attacked on different images
        if pair.test == "one seed":
            return Interval(one.means[metric] - other.means[metric], None, None)
        seeds, step = pair.paired_seeds, resolution_of([one, other], metric)
        key = (seeds, metric, one.runs[0].basis_of(metric))
        if pair.test == "unpaired":
            if key not in self._unpaired:
                self._unpaired[key] = UnpairedScores(metric, self._measured_like(one, (), metric))
            return self._unpaired[key].difference(one, other, self.error_rate, step)
        if key not in self._paired:
            self._paired[key] = Scores(metric, self._measured_like(one, seeds, metric))
        by_seed = per_seed(one, metric) - per_seed(other, metric)
        return self._paired[key].difference(by_seed, self.error_rate, step)

    @cached_property
    def _trials(self) -> list[tuple[Trial, frozenset[Training]]]:
        """The rows, and the trials that a winner was chosen from. Those with most seeds lead."""
        protocol = self.entries[0].protocol
        rivals = (t for entry in self.entries for t in entry.chosen_from)
        found = [(entry.trial, entry.trainings) for entry in self.entries]
        found += [(t, trainings_of(t)) for t in rivals if Protocol.of(t) == protocol]
        return sorted(found, key=lambda each: -len(each[1]))

    def _measured_like(self, trial: Trial, seeds: tuple[int, ...], metric: str) -> list[Trial]:
        """The trials that have the metric on these seeds and the same images, each run once."""
        basis, found, seen = trial.runs[0].basis_of(metric), [], set[Training]()
        for other, trainings in self._on_seeds(seeds):
            is_alike = metric in other.means and other.runs[0].basis_of(metric) == basis
            if is_alike and not seen & trainings:
                found.append(other)
                seen |= trainings
        return found

    def _on_seeds(self, seeds: tuple[int, ...]) -> list[tuple[Trial, frozenset[Training]]]:
        """Those of `_trials` that have these seeds, without their other runs."""
        if seeds not in self._cut:
            self._cut[seeds] = [
                (on_seeds(whole, seeds), trainings)
                for whole, trainings in self._trials
                if set(seeds) <= {run.seed for run in whole.runs}
            ]
        return self._cut[seeds]


@dataclass(frozen=True)
class UnpairedScores:
    """One metric's values in trials that need not have the same seeds."""

    metric: str
    trials: list[Trial]

    def difference(self, one: Trial, other: Trial, error_rate: float, step: float) -> Interval:
        """The wider of Welch's interval, and Tukey and Kramer's for all pairs on the pooled noise.

        As with paired seeds, both a run's noise and the margin are at least `step`, one image.
        """
        ours, theirs = per_seed(one, self.metric), per_seed(other, self.metric)
        gap = float(ours.mean() - theirs.mean())
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # seeds that agree
            welch = stats.ttest_ind(ours, theirs, equal_var=False)
            own = np.nan_to_num(welch.confidence_interval(1 - error_rate).high - gap)
        variance = max(self._noise.variance, step**2) * (1 / len(ours) + 1 / len(theirs)) / 2
        quantile = tukey_quantile(error_rate, max(2, len(self.trials)), self._noise.degrees)
        margin = max(float(own), quantile * math.sqrt(variance), step) + ROUNDING
        return Interval(gap, gap - margin, gap + margin)

    @cached_property
    def _noise(self) -> Noise:
        """The variance over seeds in all trials or, if larger, in the better half."""
        sign = metric_of(self.metric).sign
        samples = [per_seed(trial, self.metric) for trial in self.trials if len(trial.runs) > 1]
        samples.sort(key=lambda sample: -sign * sample.mean())
        variances = np.array([sample.var(ddof=1) for sample in samples])
        degrees = np.array([len(sample) - 1 for sample in samples])
        parts = slice(None), slice(max(FEWEST_NEAR_THE_TOP, len(samples) // 2))
        pooled = max(np.average(variances[part], weights=degrees[part]) for part in parts)
        return Noise(float(pooled), int(degrees.sum()))
