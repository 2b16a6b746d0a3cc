"""The sensitivity model: a Gaussian process over the mean scores of a search's trials."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.tree import DecisionTreeRegressor

from arcl_tune.analysis.kernels import ABSENT, FlatSum, KnobKernel, PairsKernel
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.scores import Scores

MOST_TRIALS = 200  # the cost is cubic
# Length scales are shares of a knob's range.
_STARTS, _LENGTH_SCALES, _PAIRS_LENGTH_SCALE = (0.5, 0.1), (0.05, 3.0), 1.0
_UNRELATED = 0.01  # the length scale of a knob whose values have no order
_SPARE_TRIALS = 2
_CLIFF = 0.8  # the share of the trials' variance that one step explains
_PLENTY = 10  # trials for each knob
_LEAST_NOISE = 1e-4  # a share of the trials' variance, to keep the fit well conditioned
_POOR_FIT = 0.1  # the share of the trials' variance that the curves leave unexplained


def fit_model(scores: Scores, knobs: Sequence[Knob]) -> "SensitivityModel | None":
    """Fit the model; None with too few trials to tell the knobs from each other or from noise."""
    varied = [knob for knob in knobs if len(knob.levels(scores.trials)) > 1]
    spare = 1 if len(varied) == 1 and scores.noise else _SPARE_TRIALS
    if not varied or len(scores.trials) < len(varied) + spare:
        return None
    if len(scores.trials) > MOST_TRIALS:
        rows = _spread_out(_positions(varied, scores), MOST_TRIALS)
        scores = Scores(scores.metric, [scores.trials[row] for row in rows])
    return SensitivityModel(scores, varied)


class SensitivityModel:
    """A curve for each knob, their interactions in pairs, misfit, and the noise of runs.

    Covariances are in units of `noise`, the variance of a trial's mean.
    """

    def __init__(self, scores: Scores, knobs: Sequence[Knob]) -> None:
        self.scores, self.knobs = scores, list(knobs)
        self.positions = _positions(knobs, scores)
        means = scores.values.mean(axis=1)
        measured = scores.noise.variance / scores.seeds if scores.noise else 0
        self.noise = max(measured, _LEAST_NOISE * means.var(), 1e-12)
        self._means = (means - means.mean()) / np.sqrt(self.noise)
        process = self._fit(self._means)
        self._kernel, parts = process.kernel_, process.kernel_.parts
        self._log_likelihood: float = process.log_marginal_likelihood_value_
        self.kernels = {knob.key: part for knob, part in zip(knobs, parts, strict=False)}
        # The variance of a trial's mean that neither the curves, the pairs nor the noise explain.
        self.misfit: float = getattr(parts[-1], "noise_level", 0)
        self.covariance = self._kernel(self.positions) + np.eye(len(means))
        self._factor = linalg.cho_factor(self.covariance)
        self.weights = self.solve(scores.values - scores.values.mean(axis=0))

    def solve(self, columns: np.ndarray) -> np.ndarray:
        return linalg.cho_solve(self._factor, columns)

    def likelihood_ratio(self, knob: Knob) -> float:
        """Twice the log likelihood that is lost when the other knobs are fitted without it.

        A curve misses a cliff, and any knob might take up what is left. So if one step in another
        knob explains most of the scores, both fits may take that step out first.
        """
        # Whether a knob is read at all may only repeat this one's value.
        is_other = (self.positions != ABSENT).all(axis=0) & [k is not knob for k in self.knobs]
        others = self.positions * is_other
        step = DecisionTreeRegressor(max_depth=1, random_state=0).fit(others, self._means)
        has_cliff = step.score(others, self._means) > _CLIFF
        if not (has_cliff or self._has_few_trials):
            return np.inf

        def likelihood(means: np.ndarray, without: Knob | None) -> float:
            return self._fit(means, without).log_marginal_likelihood_value_

        ours, theirs = self._log_likelihood, likelihood(self._means, knob)
        if has_cliff:
            left = self._means - step.predict(others)
            ours, theirs = max(ours, likelihood(left, None)), max(theirs, likelihood(left, knob))
        return 2 * (ours - theirs)

    def covariance_of(self, knob: Knob) -> np.ndarray:
        return self.kernels[knob.key](self.positions)

    @property
    def _has_few_trials(self) -> bool:
        """Whether the trials are so few that one knob can mimic another by chance."""
        return len(self.knobs) > 1 and len(self.positions) <= _PLENTY * len(self.knobs)

    @property
    def fits_poorly(self) -> bool:
        """Whether trials differ in a way that separate curves miss, as when knobs interact."""
        means = self.scores.values.mean(axis=1)
        curves = sum(map(self.covariance_of, self.knobs)) @ self.weights.mean(axis=1)
        left = float(np.var(means - curves)) - 2 * self.noise
        return bool(len(self.knobs) > 1 and self.scores.noise and left > _POOR_FIT * means.var())

    def surface(self, pair: Sequence[Knob], x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The metric over two knobs, with the others at their average."""
        columns = [self.knobs.index(knob) for knob in pair]
        points = np.full((x.size, len(self.knobs)), ABSENT)
        for knob, column, values in zip(pair, columns, (x, y), strict=True):
            points[:, column] = knob.positions(values.ravel())
        reads = (self.positions[:, columns] != ABSENT).all(axis=1)
        tried = np.full_like(self.positions[reads], ABSENT)
        tried[:, columns] = self.positions[reads][:, columns]
        fitted, at_trials = (
            self._kernel(each, self.positions) @ self.weights.mean(axis=1)
            for each in (points, tried)
        )
        level = self.scores.values[reads].mean() - at_trials.mean()
        return np.clip(fitted + level, *self.scores.limits).reshape(x.shape)

    def _fit(self, means: np.ndarray, without: Knob | None = None) -> GaussianProcessRegressor:
        """Fit by marginal likelihood.

        With few trials it also starts from rough curves, or a cliff may go to the wrong knob.
        """
        starts = _STARTS if self._has_few_trials else _STARTS[:1]
        processes = [
            GaussianProcessRegressor(self._prior(means, s, without), alpha=1) for s in starts
        ]
        # A line search may stall where the likelihood is flat.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = [process.fit(self.positions, means) for process in processes]
        return max(fitted, key=lambda process: process.log_marginal_likelihood_value_)

    def _prior(self, means: np.ndarray, start: float, without: Knob | None) -> kernels.Kernel:
        """The sum of each knob's kernel, and then those of the pairs and the misfit."""
        total = max(float(means.var()), 2)

        def size(least: float) -> kernels.Kernel:
            return kernels.ConstantKernel(total, (least, 1e3 * total))

        def singles(length_scale: float, bounds: Any) -> list[KnobKernel]:
            return [
                KnobKernel(
                    column,
                    own[own != ABSENT],
                    *((length_scale, bounds) if knob.is_numeric else (_UNRELATED,)),
                )
                for column, (knob, own) in enumerate(zip(self.knobs, self.positions.T, strict=True))
                if knob is not without
            ]

        # No curve may be flatter than the noise, or its band would close where nothing was tried.
        parts = [size(1) * single for single in singles(start, _LENGTH_SCALES)]
        if len(parts) > 1:
            parts.append(size(1e-2) * PairsKernel(singles(_PAIRS_LENGTH_SCALE, "fixed")))
        if len(self.knobs) > 1 or self.scores.noise is None:
            parts.append(kernels.WhiteKernel(0.1 * total, (1e-2, 10 * total)))
        return FlatSum(parts)


def _positions(knobs: Sequence[Knob], scores: Scores) -> np.ndarray:
    """Each trial's position along each knob, as a matrix of trials × knobs."""
    columns = [knob.positions(knob.values(scores.trials)) for knob in knobs]
    return np.nan_to_num(np.column_stack(columns), nan=ABSENT)


def _spread_out(positions: np.ndarray, count: int) -> list[int]:
    """Rows chosen one by one, each the farthest from those before it."""
    rows, distances = [0], np.full(len(positions), np.inf)
    while len(rows) < count:
        distances = np.minimum(distances, np.abs(positions - positions[rows[-1]]).sum(axis=1))
        distances[rows[-1]] = -1
        rows.append(int(distances.argmax()))
    return sorted(rows)
