"""An additive model of a search's scores: each knob's curve, and whether it is more than noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.interpolate import CubicSpline

from arcl_tune.analysis.estimates import CONFIDENCE
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.scores import Noise, Scores, noise_of

_MOST_KNOTS = 5
_SPARE_TRIALS = 3  # a curve is made stiffer until this many, or a third, are left to judge its fit
_POOR_FIT = 0.1  # the share of the trials' variance that is left unexplained
_ROUNDING = 1e-12  # of a variance


@dataclass(frozen=True)
class Term:
    knob: Knob
    basis: Callable[[Sequence[Any]], np.ndarray]  # centred, so it averages 0 over the trials
    columns: np.ndarray
    is_curve: bool  # or else each level has its own mean


@dataclass(frozen=True)
class Fit:
    values: list[Any]
    means: np.ndarray
    margins: np.ndarray  # half the width of the pointwise interval


class AdditiveModel:
    def __init__(self, scores: Scores, knobs: Sequence[Knob]) -> None:
        self.scores, trials = scores, len(scores.trials)
        varied = [knob for knob in knobs if len(knob.levels(scores.trials)) > 1]
        for knots in range(_MOST_KNOTS, 1, -1):
            self.terms = {knob.key: _term(knob, scores, knots) for knob in varied}
            self._design = self._design_without(None)
            spare = trials - np.linalg.matrix_rank(self._design) if trials else 0
            is_exact = len(varied) == 1 and not self.terms[varied[0].key].is_curve
            if is_exact or spare >= max(_SPARE_TRIALS, trials / 3):
                break
        self.error = self._error(spare) if varied and (is_exact or spare > 0) else None

    def p_value(self, key: str) -> float | None:
        """That a knob without any effect would explain as much. None if it cannot be judged."""
        if self.error is None or self.scores.noise is None or key not in self.terms:
            return None
        explained, degrees = self._explained_by(key)
        if degrees == 0:  # it only ever moved together with other knobs
            return None
        seeds, mean = explained.shape[1], explained.mean(axis=1, keepdims=True)
        # An effect that differs from seed to seed must stand out from that difference too. What
        # exceeds the scatter of single runs may be one curve per seed, and then counts only so.
        disagreement = np.square(explained - mean).sum() / (degrees * (seeds - 1) * seeds)
        variance = max(self.error.variance, disagreement, _ROUNDING)
        by_seed = max(0, disagreement - self._scatter) / variance
        above, below = (
            1 / ((1 - by_seed) ** 2 / usual + by_seed**2 / fewest)  # Satterthwaite's degrees
            for usual, fewest in ((degrees, 1), (self.error.degrees, seeds - 1))
        )
        ratio = np.square(mean).sum() / degrees / variance
        return float(stats.f.sf(ratio, min(above, degrees), min(below, self.error.degrees)))

    def moves_these_seeds(self, key: str, error_rate: float) -> bool:
        """Beyond the noise of single runs, though perhaps not beyond the seeds' disagreement."""
        if self.error is None or self.p_value(key) is None:
            return False
        explained, degrees = self._explained_by(key)
        ratio = np.square(explained.mean(axis=1)).sum() / degrees
        ratio /= max(self.error.variance, _ROUNDING)
        return bool(stats.f.sf(ratio, degrees, self.error.degrees) < error_rate / len(self.terms))

    @property
    def fits_poorly(self) -> bool:
        """Trials differ in a way that smooth, separate curves miss: a cliff, or an interaction."""
        if self.error is None or (noise := self.scores.noise) is None:
            return False
        is_beyond_noise = self.error.variance > 2 * noise.variance / self.scores.values.shape[1]
        return is_beyond_noise and self.error.variance > _POOR_FIT * self.scores.gains.var(ddof=1)

    @cached_property
    def _scatter(self) -> float:
        """The variance of a trial's mean that is left once each seed has curves of its own."""
        values = self.scores.values
        own = values - values.mean(axis=1, keepdims=True)
        seeds, spare = values.shape[1], len(values) - np.linalg.matrix_rank(self._design)
        squares = float(np.square(own - _fitted(self._design, own)).sum())
        return squares / (spare * (seeds - 1) * seeds) if spare else np.inf

    def detected(self, error_rate: float) -> dict[str, bool | None]:
        """For all knobs at once, by Holm's method. None where it cannot be judged."""
        p_values = {key: p for key in self.terms if (p := self.p_value(key)) is not None}
        verdicts: dict[str, bool | None] = dict.fromkeys(self.terms)
        holds = True
        for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
            holds = verdicts[key] = holds and p_values[key] < error_rate / (len(p_values) - rank)
        return verdicts

    def fit(self, key: str) -> Fit | None:
        """The mean score along one knob, with the others as they were on average."""
        if self.error is None or key not in self.terms:
            return None
        knob, trials = self.terms[key].knob, self.scores.trials
        values = levels = knob.levels(trials)
        if self.terms[key].is_curve:
            values = knob.evenly(levels[0], levels[-1], 101).tolist()
        reads = np.array([value is not None for value in knob.values(trials)])
        rows = np.tile(self._design[reads].mean(axis=0), (len(values), 1))
        start = 1
        for term in self.terms.values():
            if term.knob is knob:
                rows[:, start : start + term.columns.shape[1]] = term.basis(values)
            start += term.columns.shape[1]
        inverse = np.linalg.pinv(self._design)
        means = rows @ (inverse @ self.scores.values.mean(axis=1))
        leverage = np.einsum("ij,jk,ik->i", rows, inverse @ inverse.T, rows)
        quantile = stats.t.ppf((1 + CONFIDENCE) / 2, self.error.degrees)
        return Fit(values, means, quantile * np.sqrt(leverage.clip(min=0) * self.error.variance))

    def adjusted_means(self, kept: Sequence[str]) -> np.ndarray:
        """Each trial's mean, less the fitted effects of all knobs but these."""
        means = self.scores.values.mean(axis=1)
        is_other = [False] + [key not in kept for key, t in self.terms.items() for _ in t.columns.T]
        return means - self._design[:, is_other] @ (np.linalg.pinv(self._design) @ means)[is_other]

    def _explained_by(self, key: str) -> tuple[np.ndarray, int]:
        """What only this knob explains, as trials × seeds, and its degrees of freedom."""
        values, without = self.scores.values, self._design_without(key)
        degrees = np.linalg.matrix_rank(self._design) - np.linalg.matrix_rank(without)
        return _fitted(self._design, values) - _fitted(without, values), int(degrees)

    def _design_without(self, key: str | None) -> np.ndarray:
        kept = (term.columns for name, term in self.terms.items() if name != key)
        return np.hstack([np.ones((len(self.scores.trials), 1)), *kept])

    def _error(self, spare: int) -> Noise | None:
        """Of a trial's mean: seed noise, or the model's misfit where that is clearly larger."""
        values = self.scores.values
        means = values.mean(axis=1)
        squares = float(np.square(means - _fitted(self._design, means)).sum())
        misfit = Noise(squares / spare, spare) if spare else None
        if (noise := noise_of(values)) is None:
            return misfit
        variance = noise.variance / values.shape[1]
        critical = stats.f.ppf(CONFIDENCE, max(1, spare), noise.degrees)
        if misfit and misfit.variance > critical * variance:
            return misfit
        degrees = spare + noise.degrees
        return Noise((squares + variance * noise.degrees) / degrees, degrees)


def _fitted(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    return design @ np.linalg.lstsq(design, values, rcond=1e-10)[0]


def _term(knob: Knob, scores: Scores, knots: int) -> Term:
    levels, own = knob.levels(scores.trials), knob.values(scores.trials)
    is_curve = knob.is_numeric and len(levels) > knots

    def uncentred(values: Sequence[Any]) -> np.ndarray:
        if not is_curve:
            return np.array([[value == level for level in levels[1:]] for value in values], float)
        places = knob.scaled(knob.evenly(levels[0], levels[-1], knots))
        return CubicSpline(places, np.eye(knots), bc_type="natural")(knob.scaled(values))[:, 1:]

    reads = np.array([value is not None for value in own])
    read = uncentred([value for value in own if value is not None])
    centre, columns = read.mean(axis=0), np.zeros((len(own), read.shape[1]))
    columns[reads] = read - centre
    return Term(knob, lambda values: uncentred(values) - centre, columns, is_curve)
