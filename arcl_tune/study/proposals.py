"""The next point to try, from an Optuna study that is rebuilt from the records each time."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from arcl_tune.config.keys import Values
from arcl_tune.config.metrics import lower_is_better
from arcl_tune.config.space import Dimension, Range
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.neighbours import points_around, shortened
from arcl_tune.study.snapshot import Trial

_ATTEMPTS = 4
_FEWEST_TO_MODEL = 2
# NSGA-II ignores trials without this mark. With all of them in one generation it breeds from the
# best of the whole history, which is its steady-state form.
_ONE_GENERATION = {"NSGAIISampler:generation": 0}


def learns_from_results(spec: StudySpec, number: int) -> bool:
    return spec.sampler.name != "random" and number >= spec.sampler.startup_trials


def propose(spec: StudySpec, trials: Sequence[Trial], known: int) -> Values:
    """An untried point. Only the first `known` trials' results are read; the rest count as busy.

    So do failed trials, which keeps the sampler from going straight back to them.
    """
    number = len(trials)
    generator = np.random.default_rng([spec.sampler.seed, number])
    tried = [trial.record.params for trial in trials]
    scores = _scores(spec, trials[:known])
    informed = learns_from_results(spec, number) and len(scores) >= _FEWEST_TO_MODEL
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        study = optuna.create_study(
            directions=["minimize" if lower_is_better(m) else "maximize" for m in spec.objectives],
            sampler=_sampler(spec, informed, int(generator.integers(2**32)), len(scores)),
        )
        for index, params in enumerate(tried):
            study.add_trial(frozen_trial(spec, params, scores.get(index)))
        given = spec.start[number] if number < len(spec.start) else {}
        for _ in range(_ATTEMPTS):
            if (params := _ask(spec, study, given)) not in tried:
                return params
    # Samplers repeat themselves in small spaces, and a GP on the edge of a range.
    nearby = points_around(spec, params, spec.sampling_order, {}, generator)
    return next(point for point in nearby if point not in tried)


def _scores(spec: StudySpec, trials: Sequence[Trial]) -> dict[int, list[float]]:
    """A diverged trial scores as the worst so far, since samplers learn nothing from a failure."""
    scores = {t.record.number: [t.means[m] for m in spec.objectives] for t in trials if t.means}
    if not scores:
        return {}
    worst = [
        max(column) + 1 if lower_is_better(metric) else min(column) - 1
        for metric, column in zip(spec.objectives, zip(*scores.values(), strict=True), strict=True)
    ]
    return scores | {t.record.number: worst for t in trials if t.status == "diverged"}


def _sampler(spec: StudySpec, informed: bool, seed: int, known: int) -> optuna.samplers.BaseSampler:
    samplers = optuna.samplers
    if not informed:
        return samplers.RandomSampler(seed=seed)
    if spec.sampler.name == "gp":
        # A GP models only the settings that every trial has, and would draw the rest at random.
        rest = samplers.TPESampler(seed=seed, n_startup_trials=0, multivariate=False)
        return samplers.GPSampler(seed=seed, n_startup_trials=0, independent_sampler=rest)
    if spec.sampler.name == "nsga2":
        return samplers.NSGAIISampler(
            seed=seed,
            population_size=min(known, max(spec.sampler.startup_trials, known // 4)),
            # The defaults never blend two values, and with one knob they mutate every child.
            crossover=samplers.nsgaii.BLXAlphaCrossover(),
            mutation_prob=min(0.2, 1 / len(spec.space)),
        )
    return samplers.TPESampler(seed=seed, n_startup_trials=0, multivariate=True, group=True)


def _distribution(dimension: Dimension) -> BaseDistribution:
    """Lists and stepped ranges are searched by position, which keeps the order of numbers."""
    if not dimension.is_numeric:
        return CategoricalDistribution(range(int(dimension.size)))
    if not _by_value(dimension):
        return IntDistribution(0, int(dimension.size) - 1)
    assert isinstance(dimension, Range)
    if isinstance(dimension.low, int):
        return IntDistribution(int(dimension.low), int(dimension.high), log=True)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _by_value(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) and (dimension.log or not dimension.step)


def frozen_trial(
    spec: StudySpec, params: Values, scores: list[float] | None
) -> optuna.trial.FrozenTrial:
    space = spec.space
    return optuna.trial.create_trial(
        state=TrialState.COMPLETE if scores else TrialState.RUNNING,
        values=scores,
        params={k: v if _by_value(space[k]) else space[k].index_of(v) for k, v in params.items()},
        distributions={key: _distribution(space[key]) for key in params},
        system_attrs=dict(_ONE_GENERATION),
    )


def _ask(spec: StudySpec, study: optuna.Study, given: Values) -> Values:
    trial = study.ask()
    params: Values = {}
    for key in spec.sampling_order:
        if spec.reads(key, params):
            params[key] = given[key] if key in given else _suggest(trial, key, spec.space[key])
    return params


def _suggest(trial: optuna.Trial, key: str, dimension: Dimension) -> Any:
    match _distribution(dimension):
        case FloatDistribution(low=low, high=high, log=log):
            return shortened(trial.suggest_float(key, low, high, log=log), dimension)
        case IntDistribution(low=low, high=high, log=log):
            index = trial.suggest_int(key, low, high, log=log)
        case _:
            index = trial.suggest_categorical(key, range(int(dimension.size)))
    return index if _by_value(dimension) else dimension.value_at(index)
