"""Test whether each searched setting matters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, stats

from arcl_tune.analysis.curves import curve_of
from arcl_tune.analysis.estimates import POWER_MARGIN, seeds_to_settle
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.sensitivity import SensitivityModel


@dataclass(frozen=True)
class Effect:
    """The result of testing one knob."""

    p_value: float  # adjusted for the other knobs
    more_seeds: int | None  # that would settle it, if it is a close call
    is_confounded: bool = False  # the other knobs explain the scores about as well without it


class _CurveTest:
    """Tests whether the scores follow a knob's curve, beyond the noise and on every seed."""

    def __init__(self, model: SensitivityModel, knob: Knob) -> None:
        scores, own = model.scores, model.covariance_of(knob)
        assert scores.noise
        self.seeds = scores.seeds
        values = (scores.values - scores.values.mean(axis=0)) / np.sqrt(model.noise)
        rest, smoother = model.covariance - own, model.solve(own).T
        weigh = linalg.solve(rest, smoother, assume_a="pos")  # what other knobs explain weighs less

        weights = weigh @ (means := values.mean(axis=1))
        self.size, self.of_runs = float(weights @ means), float(weights @ weights)
        self.of_the_rest = float(weights @ rest @ weights) - self.of_runs
        # The curve was chosen to fit, among this many shapes. Scheffé's test allows for that.
        self.shapes = np.trace(smoother) ** 2 / np.trace(smoother @ smoother)
        spare = max(1, np.trace(model.solve(np.eye(len(means)))) * (1 + model.misfit) - 1)
        share = model.misfit / (1 + model.misfit)
        self.degrees = 1 / ((1 - share) ** 2 / scores.noise.degrees + share**2 / spare)

        # Each seed is held against the curve of the others, which it had no part in choosing.
        others = weigh @ (values.sum(axis=1, keepdims=True) - values)
        lengths = np.sqrt((others * (rest @ others)).sum(axis=0))
        by_seed = (others * values).sum(axis=0) / lengths.clip(min=1e-12)
        self.agreement = float(by_seed.mean() / max(by_seed.std(ddof=1), 1e-12))

    def p_values(self, seeds: int, margin: float = 0) -> tuple[float, float]:
        """The p-values against noise and against the seeds, with `margin` taken off each test."""
        variance = self.of_the_rest + self.of_runs * self.seeds / seeds
        z = max(0, self.size / np.sqrt(max(variance, 1e-24)) - margin)
        t = max(0, self.agreement * np.sqrt(seeds) - margin)
        against_noise = stats.f.sf(z**2 / self.shapes, self.shapes, self.degrees)
        return float(against_noise), float(2 * stats.t.sf(t, seeds - 1))


def effects(model: SensitivityModel, error_rate: float) -> dict[str, Effect]:
    """Test every knob of the model. It needs at least two seeds."""
    tests, seeds = [_CurveTest(model, knob) for knob in model.knobs], model.scores.seeds

    def p_values(seeds: int, margin: float = 0) -> np.ndarray:
        against_noise, against_seeds = np.array([test.p_values(seeds, margin) for test in tests]).T
        against_noise = _holm(against_noise)
        # Only knobs that stand out from the noise can be claimed, so only they count here.
        stands_out = against_noise < error_rate
        against_seeds[stands_out] = _holm(against_seeds[stands_out])
        return np.maximum(against_noise, against_seeds)

    def effect(column: int, p_value: float) -> Effect:
        knob, more = model.knobs[column], None
        if p_value >= error_rate:
            more = seeds_to_settle(seeds, lambda n: p_values(n, POWER_MARGIN)[column] < error_rate)
            if more is None:
                return Effect(p_value, None)
        if len(model.knobs) > 1 and tests[column].p_values(seeds)[0] < error_rate:
            # Halved, since a variance cannot be negative.
            against_others = float(stats.chi2.sf(model.likelihood_ratio(knob), 1) / 2)
            if against_others >= error_rate:
                return Effect(max(p_value, against_others), None, is_confounded=True)
            p_value = max(p_value, against_others)
        if more is None and curve_of(model, knob).span <= model.scores.resolution:
            return Effect(1.0, None)
        return Effect(p_value, more)

    found = enumerate(p_values(seeds).tolist())
    return {model.knobs[column].key: effect(column, p_value) for column, p_value in found}


def _holm(p_values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Holm's correction for multiple tests."""
    order = np.argsort(p_values)
    steps = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return steps.clip(max=1)[np.argsort(order)]
