"""How much of a metric's variance each knob explains, by Optuna's fANOVA.

Unlike Optuna's default, PED-ANOVA, it does not depend on whether higher or lower is better.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna

from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.scores import Scores
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.search.proposals import frozen_trial

RESAMPLES = 30
_ROUNDING = 1e-6
_MOST_RESAMPLED = 400  # trials; beyond this the spread shown is wider than the true one


@dataclass(frozen=True)
class Importance:
    """One knob's share of the variance, with its spread."""

    share: float
    low: float  # the 5th and 95th percentiles over resampled trials
    high: float


class _Sample(optuna.Study):
    """A study of these finished trials. Adding them to a real one would copy each in depth."""

    def __init__(self, trials: list[optuna.trial.FrozenTrial]) -> None:
        storage = optuna.storages.InMemoryStorage()
        super().__init__(optuna.create_study(storage=storage).study_name, storage)
        self._sampled = trials

    def get_trials(self, *_: Any, **__: Any) -> list[optuna.trial.FrozenTrial]:
        return self._sampled


def fewest_trials(knobs: Sequence[Knob]) -> int:
    return max(12, 3 * len(knobs))


def importances(spec: StudySpec, scores: Scores, knobs: Sequence[Knob]) -> dict[str, Importance]:
    """Each knob's importance; empty with too few trials for Optuna's numbers to mean anything."""
    if len(scores.trials) < fewest_trials(knobs) or np.ptp(scores.gains) < _ROUNDING:
        return {}
    generator = np.random.default_rng(0)
    # fANOVA silently drops a knob that some trials do not read. There it gets a value at random,
    # which is true to those trials: whatever it is, it does nothing.
    tried = {knob.key: levels for knob in knobs if (levels := knob.levels(scores.trials))}
    trials = []
    for trial, gain in zip(scores.trials, scores.gains.tolist(), strict=True):
        filler = {key: levels[generator.integers(len(levels))] for key, levels in tried.items()}
        trials.append(frozen_trial(spec, filler | trial.record.params, [gain]))

    def shares(rows: np.ndarray, trees: int, seed: int) -> list[float]:
        study = _Sample([trials[row] for row in rows])
        forest = optuna.importance.FanovaImportanceEvaluator(n_trees=trees, max_depth=6, seed=seed)
        found = optuna.importance.get_param_importances(study, evaluator=forest)
        return [float(found.get(knob.key, 0)) for knob in knobs]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    whole = shares(np.arange(len(trials)), trees=32, seed=0)
    draws = generator.choice(len(trials), (RESAMPLES, min(len(trials), _MOST_RESAMPLED)))
    resampled = []
    for seed, rows in enumerate(draws):
        with contextlib.suppress(RuntimeError):  # every tree of this resample saw equal scores
            resampled.append(shares(rows, trees=6, seed=seed))
    lows, highs = np.percentile(resampled, [5, 95], axis=0).tolist()
    return {k.key: Importance(*row) for k, *row in zip(knobs, whole, lows, highs, strict=True)}
