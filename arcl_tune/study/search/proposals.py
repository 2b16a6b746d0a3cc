"""How a built-in sampler proposes a trial: in an Optuna study rebuilt from the records."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from arcl_tune.config.keys import Values
from arcl_tune.config.space import Dimension, Range
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.search.halving import rungs
from arcl_tune.study.search.trial_scores import TrialScores

_ATTEMPTS = 4
_SHORT_DRAWS = 4
_NUDGE = 0.25  # the share of the way to a random value that a repeated value is moved
_FEWEST_TO_MODEL = 2
_MOST_FOR_GP = 128
_LEAST_SHARE_KNOWN = 2 / 3  # or a machine that fits every trial at once would search at random
# NSGA-II ignores trials without this mark. With all of them in one generation it breeds from the
# best of the whole history, which is its steady-state form.
_ONE_GENERATION = {"NSGAIISampler:generation": 0}


def learns_from_results(spec: StudySpec, number: int) -> bool:
    """Whether the trial of this number is proposed from results, and not drawn at random."""
    return spec.sampler.name != "random" and number >= spec.sampler.startup_trials


def results_awaited(spec: StudySpec, number: int, slots: int) -> int:
    """How many trials must have ended before this one is proposed.

    The sampler ignores the latest trials, which keep the other slots busy, even if they have ended
    too. So timing cannot change what is proposed.
    """
    if not learns_from_results(spec, number):
        return 0
    overlap = math.ceil((slots - 1) / rungs(spec)[0])
    return max(number - overlap, math.ceil(number * _LEAST_SHARE_KNOWN))


def propose(spec: StudySpec, trials: Sequence[TrialScores], known: int) -> Values:
    """Propose a point that has not been tried, from the results of the first `known` trials.

    The other trials count as running. So do failed trials, which keeps the sampler away from them.
    """
    number = len(trials)
    generator = np.random.default_rng([spec.sampler.seed, number])
    tried = [trial.params for trial in trials]
    scores, excesses = told_scores(trials[:known]), told_excesses(trials[:known])
    informed = learns_from_results(spec, number) and len(scores) >= _FEWEST_TO_MODEL
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        study = optuna.create_study(
            directions=["maximize"] * len(spec.objectives),
            sampler=_sampler(spec, informed, int(generator.integers(2**32)), len(scores)),
        )
        left_out = _left_out(scores, generator) if spec.sampler.name == "gp" else set()
        for index, params in enumerate(tried if informed else ()):
            if index not in left_out:
                outcome = scores.get(index), excesses.get(index, ())
                study.add_trial(frozen_trial(spec, params, *outcome))
        given = next(iter(spec.untried_starts(tried)), {})
        for _ in range(_ATTEMPTS):
            if (params := _ask(spec, study, given)) not in tried:
                return params
    # Samplers repeat themselves in small spaces, and a GP on the edge of a range.
    return untried_neighbour(spec, params, tried, generator)


def propose_at_random(spec: StudySpec, trials: Sequence[TrialScores]) -> Values:
    """The next starting point or else a random point, whatever the sampler is."""
    sampler = spec.sampler.model_copy(update={"name": "random"})
    return propose(spec.model_copy(update={"sampler": sampler}), trials, known=0)


def untried_neighbour(
    spec: StudySpec, centre: Values, tried: Sequence[Values], generator: np.random.Generator
) -> Values:
    nearby = _points_around(spec, centre, spec.sampling_order, {}, generator)
    return next(point for point in nearby if point not in tried)


def told_scores(trials: Sequence[TrialScores]) -> dict[int, list[float]]:
    """The objectives that the sampler is told. A diverged trial scores below the worst so far."""
    means = _means(trials, [trial.by_seed for trial in trials])
    return _with_diverged(trials, means, lambda table: table.min(axis=0) - 1)


def told_excesses(trials: Sequence[TrialScores]) -> dict[int, list[float]]:
    """The constraints that the sampler is told. A diverged trial misses every one."""
    if not (tables := [trial.excesses for trial in trials if trial.excesses is not None]):
        return {}
    means = {number: mean.round(9) for number, mean in _means(trials, tables).items()}
    return _with_diverged(trials, means, lambda table: table.max(axis=0).clip(min=0) + 1)


def _means(trials: Sequence[TrialScores], by_seed: list[np.ndarray]) -> dict[int, np.ndarray]:
    """The means over the seeds of each finished or pruned trial's values."""
    finished = {n: by_seed[n] for n, t in enumerate(trials) if set(t.statuses) == {"finished"}}
    if not finished:
        return {}
    means = {number: values.mean(axis=0) for number, values in finished.items()}
    # A pruned trial has had other seeds than the rest, so what each seed adds is taken out.
    seed_means = np.mean(list(finished.values()), axis=0)
    for number, trial in enumerate(trials):
        if set(trial.statuses) == {"finished", "pruned"}:
            means[number] = np.nanmean(by_seed[number] - seed_means, axis=0) + seed_means.mean(0)
    return means


def _with_diverged(
    trials: Sequence[TrialScores],
    means: dict[int, np.ndarray],
    worst_of: Callable[[np.ndarray], np.ndarray],
) -> dict[int, list[float]]:
    if means:
        worst = worst_of(np.array(list(means.values())))
        means = means | {n: worst for n, t in enumerate(trials) if "diverged" in t.statuses}
    return {number: values.tolist() for number, values in means.items()}


def _left_out(scores: dict[int, list[float]], generator: np.random.Generator) -> set[int]:
    """The trials hidden from a GP, whose cost is cubic. It sees the best and a random few."""
    if len(scores) <= _MOST_FOR_GP:
        return set()
    numbers, table = np.array(list(scores)), np.array(list(scores.values()))
    best = numbers[np.argsort(-table, axis=0)[: _MOST_FOR_GP // 2 // table.shape[1]]]
    others = np.setdiff1d(numbers, best)
    return set(generator.choice(others, len(scores) - _MOST_FOR_GP, replace=False).tolist())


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


def _distribution(dimension: Dimension) -> optuna.distributions.BaseDistribution:
    """Optuna's form of a dimension. Lists and stepped ranges are searched by position."""
    if not dimension.is_numeric:
        return CategoricalDistribution(range(int(dimension.size)))
    if not _by_value(dimension):
        return IntDistribution(0, int(dimension.size) - 1)
    assert isinstance(dimension, Range)
    if isinstance(dimension.low, int):
        return IntDistribution(int(dimension.low), int(dimension.high), log=True)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _by_value(dimension: Dimension) -> bool:
    """Whether Optuna sees the values themselves, and not their positions."""
    return isinstance(dimension, Range) and (dimension.log or not dimension.step)


def frozen_trial(
    spec: StudySpec, params: Values, scores: list[float] | None, excesses: Sequence[float] = ()
) -> optuna.trial.FrozenTrial:
    """A point as an Optuna trial. Without scores, the trial counts as running."""
    space = spec.space
    return optuna.trial.create_trial(
        state=TrialState.COMPLETE if scores else TrialState.RUNNING,
        values=scores,
        params={k: v if _by_value(space[k]) else space[k].index_of(v) for k, v in params.items()},
        distributions={key: _distribution(space[key]) for key in params},
        system_attrs=dict(_ONE_GENERATION),
        constraints=named_constraints(excesses),
    )


def named_constraints(excesses: Sequence[float]) -> dict[str, float]:
    return {f"bound {number}": excess for number, excess in enumerate(excesses)}


def _ask(spec: StudySpec, study: optuna.Study, given: Values) -> Values:
    trial = study.ask()
    return point_of(spec, given, lambda key: _suggest(trial, key, spec.space[key]))


def point_of(spec: StudySpec, given: Values, suggest: Callable[[str], Any]) -> Values:
    """A value for each searched key that the point reads: the given one, or a suggested one."""
    params: Values = {}
    for key in spec.sampling_order:
        if spec.reads(key, params):
            params[key] = given[key] if key in given else suggest(key)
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


def shortened(value: float, dimension: Dimension) -> float:
    """Round to four digits, so that a table shows the very value that was trained."""
    short = float(f"{value:.4g}")
    return short if short in dimension else value


def _points_around(
    spec: StudySpec, centre: Values, keys: list[str], params: Values, generator: np.random.Generator
) -> Iterator[Values]:
    """Points near `centre`, widening to the whole of a finite space."""
    if not keys:
        yield params
        return
    key, *rest = keys
    if not spec.reads(key, params):
        yield from _points_around(spec, centre, rest, params, generator)
        return
    dimension = spec.space[key]
    for value in _neighbours(dimension, centre.get(key, dimension.extremes[0]), generator):
        yield from _points_around(spec, centre, rest, params | {key: value}, generator)


def _neighbours(dimension: Dimension, value: Any, generator: np.random.Generator) -> Iterator[Any]:
    """All values of a finite dimension, nearest first, or a few random ones near `value`."""
    if math.isfinite(dimension.size):
        size, index = int(dimension.size), dimension.index_of(value)
        for distance in range(size):
            near = {index - distance, index + distance}
            yield from (dimension.value_at(i) for i in sorted(near) if 0 <= i < size)
        return
    assert isinstance(dimension, Range)
    there, back = (math.log, math.exp) if dimension.log else (float, float)
    for _ in range(_SHORT_DRAWS):
        target = generator.uniform(there(dimension.low), there(dimension.high))
        moved = back(there(value) + _NUDGE * (target - there(value)))
        yield shortened(moved, dimension)
    yield moved  # a range too narrow for four digits
