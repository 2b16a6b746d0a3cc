"""A knob's fitted curve and its bands.

The model's prediction is linear in the scores, so each seed has a curve of its own too. Their
spread is the seeds' random effect.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from arcl_tune.analysis.estimates import CONFIDENCE
from arcl_tune.analysis.kernels import ABSENT
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.sensitivity import SensitivityModel

_NEAR = 0.1  # a share of the knob's range


@dataclass(frozen=True)
class Curve:
    """The metric along one knob, with the others at their average."""

    values: list[Any]
    means: np.ndarray
    lows: np.ndarray  # the ends of the pointwise band, for the mean over all possible seeds
    highs: np.ndarray
    on_these_seeds: np.ndarray  # the two ends of a band that leaves out the seeds' random effect
    is_near: np.ndarray  # to a trial; nothing is claimed elsewhere

    @property
    def span(self) -> float:
        return float(np.ptp(self.means[self.is_near]))


def curve_of(model: SensitivityModel, knob: Knob) -> Curve:
    """The model's curve along one knob, flattened as far as the seeds disagree."""
    column, levels = model.knobs.index(knob), knob.levels(model.scores.trials)
    values = levels
    if knob.is_continuous:
        values = sorted({*levels, *knob.grid(101)})
    points = np.full((len(values), len(model.knobs)), ABSENT)
    places = points[:, column] = knob.positions(values)
    tried = knob.positions(levels)
    is_inside = (tried.min() <= places) & (places <= tried.max())
    is_near = is_inside & (np.abs(places[:, None] - tried).min(axis=1) <= _NEAR)

    reading = model.scores.values[model.positions[:, column] != ABSENT]
    kernel = model.kernels[knob.key]
    cross = kernel(points, model.positions)
    by_seed = cross @ model.weights + reading.mean(axis=0)
    unknown = kernel.diag(points) - np.einsum("ij,ji->i", cross, model.solve(cross.T))
    own, whole = _margins(model, by_seed, unknown.clip(min=0) + (1 + model.misfit) / len(reading))

    fitted, level = by_seed.mean(axis=1), reading.mean()
    kept = _supported_share(by_seed[is_near], measured=float(np.ptp(reading.mean(axis=1))))
    means = np.clip(level + kept * (fitted - level), *model.scores.limits)

    def band(margins: np.ndarray) -> np.ndarray:
        ends = [np.minimum(fitted - margins, means), np.maximum(fitted + margins, means)]
        return np.clip(ends, *model.scores.limits)

    lows, highs = _across_gaps(band(whole), np.flatnonzero(np.isin(places, tried)))
    return Curve(values, means, lows, highs, band(own), is_near)


def _margins(
    model: SensitivityModel, by_seed: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The half-widths of the Gaussian process's band, and of the band over all possible seeds."""
    tail, noise, seeds = (1 + CONFIDENCE) / 2, model.scores.noise, model.scores.seeds
    degrees = noise.degrees if noise else len(model.positions) - 1
    own = stats.t.ppf(tail, degrees) * np.sqrt(variances * model.noise)
    if seeds == 1:
        return own, own
    return own, np.maximum(own, stats.t.ppf(tail, seeds - 1) * stats.sem(by_seed, axis=1))


def _across_gaps(band: np.ndarray, tried: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Widen the band between neighbouring trials whose scores are far apart: it may be a cliff."""
    lows, highs = band.copy()
    for left, right in itertools.pairwise(tried):
        ends, between = [left, right], slice(left + 1, right)
        if lows[ends].max() - highs[ends].min() > (highs - lows)[ends].min():
            lows[between] = np.minimum(lows[between], lows[ends].min())
            highs[between] = np.maximum(highs[between], highs[ends].max())
    return lows, highs


def _supported_share(by_seed: np.ndarray, measured: float) -> float:
    """The share of a curve's height to keep.

    It leaves out what the seeds' disagreement explains, and stays within the `measured` range.
    """
    means, seeds = by_seed.mean(axis=1), by_seed.shape[1]
    if not (span := np.ptp(means)) > 0:
        return 0
    shapes = by_seed - by_seed.mean(axis=0)
    by_chance = shapes.var(axis=1, ddof=1).mean() / seeds if seeds > 1 else 0
    return float(np.clip(1 - by_chance / means.var(), 0, min(1, measured / span)))
