"""Knobs: the settings that a study varies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from arcl_tune.config.space import Choices, Dimension, Range, ascending
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.store.snapshot import Trial

_LOGARITHMIC_RATIO = 8  # a list of positive numbers that spans this much is read as a log scale
_MOST_LEVELS = 12
_EDGE_SHARE = 0.02  # of the range

Edge = Literal["lower", "upper"]


@dataclass(frozen=True)
class Knob:
    """A searched or gridded setting, as an axis for fits and figures."""

    key: str
    dimension: Dimension

    @property
    def is_numeric(self) -> bool:
        return self.dimension.is_numeric

    @property
    def is_log(self) -> bool:
        if isinstance(self.dimension, Range):
            return self.dimension.log
        low, high = self.dimension.extremes
        counts_steps = self.key == "raer.rho"
        return self.is_numeric and not counts_steps and 0 < _LOGARITHMIC_RATIO * low <= high

    @property
    def is_continuous(self) -> bool:
        """Whether it has so many values that it is read as a curve between those tried."""
        return isinstance(self.dimension, Range) and self.dimension.size > _MOST_LEVELS

    def values(self, trials: Sequence[Trial]) -> list[Any]:
        """Its value in each trial; None where a trial does not read it."""
        return [trial.record.params.get(self.key) for trial in trials]

    def levels(self, trials: Sequence[Trial]) -> list[Any]:
        """Its different values in these trials, sorted."""
        return ascending({value for value in self.values(trials) if value is not None})

    def scaled(self, values: Any) -> np.ndarray:
        numbers = np.asarray(values, dtype=float)
        return np.log(numbers) if self.is_log else numbers

    def positions(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Each value's place from 0 to 1 in the range, or its index if unordered; NaN for None."""
        if not self.is_numeric:
            indices = [None if v is None else self.dimension.index_of(v) for v in values]
            return np.array(indices, float)
        low, high = self.scaled(self.dimension.extremes)
        return ((self.scaled(values) - low) / (high - low)).clip(0, 1)

    def edge_of(self, trial: Trial) -> Edge | None:
        """'lower' or 'upper' if the trial is at that end of a range of three values or more."""
        value = trial.record.params.get(self.key)
        if value is None or not self.is_numeric or self.dimension.size < 3:
            return None
        (share,) = self.positions([value])
        near = _EDGE_SHARE if isinstance(self.dimension, Range) else 0
        return "lower" if share <= near else "upper" if share >= 1 - near else None

    def grid(self, count: int) -> list[Any]:
        """Values across its range, each of which it can take."""
        whole = self.dimension
        values = self.evenly(whole.extremes[0], whole.extremes[1], count).round(10).tolist()
        is_discrete = whole.size < np.inf
        return [whole.value_at(whole.index_of(v)) for v in values] if is_discrete else values

    def evenly(self, low: float, high: float, count: int) -> np.ndarray:
        return (np.geomspace if self.is_log else np.linspace)(low, high, count)


def knobs_of(spec: StudySpec) -> list[Knob]:
    grid = {key: Choices(choices=ascending(values)) for key, values in spec.grid.items()}
    return [Knob(key, dimension) for key, dimension in {**spec.space, **grid}.items()]
