"""Proposals from a user's own Optuna sampler, which is named as module:callable.

Such a sampler may keep state in memory or in its trials' attributes, as CMA-ES does. So one
sampler lives through a launch, and the next launch takes a new one through the same asks and tells.
"""

import logging
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from arcl_tune.config import plugins
from arcl_tune.config.keys import Values
from arcl_tune.config.search_fields import takes_a_seed
from arcl_tune.config.spec import StudySpec
from arcl_tune.errors import InputError
from arcl_tune.metrics import metric_of
from arcl_tune.study.search import proposals
from arcl_tune.study.search.distributions import directions_of, distribution_of
from arcl_tune.study.search.trial_scores import TrialScores

_ATTEMPTS = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Offer:
    """A point that has not been tried, and the sampler's trial for it."""

    params: Values
    trial: optuna.Trial | None  # None for a neighbour of a point that the sampler kept repeating


class PluginSampler:
    """Asks a user's sampler for points, and tells it the results.

    A result is told as that of the sampler's own trial only if the sampler proposed that very
    point. Any other trial is added to its study, as with `Study.add_trial`.
    """

    def __init__(self, spec: StudySpec) -> None:
        self._spec, self._action = spec, f"the sampler {spec.sampler.name}"
        self._points: list[Values] = []  # of the trials that it has been taken through
        self._asked: dict[int, optuna.Trial] = {}  # by position among those
        self._repeats: dict[int, list[optuna.Trial]] = defaultdict(list)  # that await its result
        self._results: list[tuple[list[float] | None, dict[str, float]]] = []  # told so far
        self._offer: _Offer | None = None
        with self._calling():
            self._study = optuna.create_study(directions=directions_of(spec), sampler=self._build())
        # Samplers that have run out of points call this, which raises outside Study.optimize.
        self._study.stop = lambda: None  # type: ignore[method-assign]

    def propose(self, trials: Sequence[TrialScores], known: int) -> Values:
        """Propose a point that has not been tried, from the results of the first `known` trials."""
        with self._calling():
            self._catch_up(trials)
            self._tell(trials[:known])
            return self._next_offer().params

    @contextmanager
    def _calling(self) -> Iterator[None]:
        experimental = optuna.exceptions.ExperimentalWarning
        with plugins.calling(self._action), warnings.catch_warnings():
            warnings.simplefilter("ignore", experimental)
            yield

    def _build(self) -> optuna.samplers.BaseSampler:
        build = plugins.load(self._spec.sampler.name)
        sampler = build(seed=self._spec.sampler.seed) if takes_a_seed(build) else build()
        if not isinstance(sampler, optuna.samplers.BaseSampler):
            raise InputError(
                f"{self._action} must return an optuna.samplers.BaseSampler, not {sampler!r:.80}"
            )
        return sampler

    def _catch_up(self, trials: Sequence[TrialScores]) -> None:
        """Take the sampler through the trials that it has not met, as they were proposed."""
        strange = 0
        for position in range(len(self._points), len(trials)):
            trial = trials[position]
            if trial.results_known is not None:
                self._tell(trials[: min(trial.results_known, position)])
                if (offer := self._next_offer()).params != trial.params:
                    strange += 1  # the offer stands, and becomes the next new trial
                elif offer.trial:
                    self._asked[position] = offer.trial
            self._points.append(trial.params)
            if self._offer and self._offer.params == trial.params:
                self._offer = None
        if strange:
            logger.warning(
                "%s would not propose %d of the stored trials again, so it is given them as "
                "added trials. A sampler that learns only from its own trials ignores them.",
                *(self._action, strange),
            )

    def _tell(self, trials: Sequence[TrialScores]) -> None:
        """Tell the sampler those of these trials' results that it lacks."""
        if len(trials) <= len(self._results):
            return
        scores, excesses = proposals.told_scores(trials), proposals.told_excesses(trials)
        signs = [metric_of(name).sign for name in self._spec.objectives]
        for position in range(len(self._results), len(trials)):
            values = np.multiply(signs, scores[position]).tolist() if position in scores else None
            constraints = proposals.named_constraints(excesses.get(position, ()))
            self._results.append((values, constraints))
            if position in self._asked:
                self._end(self._asked.pop(position), position)
            else:
                self._add(position)
            for repeat in self._repeats.pop(position, ()):
                self._end(repeat, position)

    def _end(self, trial: optuna.Trial, position: int) -> None:
        values, constraints = self._results[position]
        for name, excess in constraints.items():
            trial.set_constraint(name, excess)
        self._study.tell(trial, values, _state_of(values))

    def _add(self, position: int) -> None:
        params, (values, constraints) = self._points[position], self._results[position]
        trial = optuna.trial.create_trial(
            state=_state_of(values),
            values=values,
            params=params,
            distributions={key: distribution_of(self._spec.space[key]) for key in params},
            constraints=constraints,
        )
        self._study.add_trial(trial)

    def _next_offer(self) -> _Offer:
        self._offer = self._offer or self._ask_for_a_new_point()
        return self._offer

    def _ask_for_a_new_point(self) -> _Offer:
        """A point that the sampler repeats is not trained again. It is told the earlier result."""
        spec = self._spec
        for _ in range(_ATTEMPTS):
            trial = self._study.ask()
            params = proposals.point_of(spec, {}, partial(self._suggest, trial))
            if params not in self._points:
                return _Offer(params, trial)
            if (position := self._points.index(params)) < len(self._results):
                self._end(trial, position)
            else:
                self._repeats[position].append(trial)
        logger.warning("%s keeps repeating points, so an untried neighbour is taken", self._action)
        generator = np.random.default_rng([spec.sampler.seed, len(self._points)])
        return _Offer(proposals.untried_neighbour(spec, params, self._points, generator), None)

    def _suggest(self, trial: optuna.Trial, key: str) -> Any:
        dimension = self._spec.space[key]
        match shape := distribution_of(dimension):
            case CategoricalDistribution():
                value: Any = trial.suggest_categorical(key, shape.choices)
            case IntDistribution():
                value = trial.suggest_int(
                    key, shape.low, shape.high, step=shape.step, log=shape.log
                )
            case _:
                value = trial.suggest_float(
                    key, shape.low, shape.high, step=shape.step, log=shape.log
                )
        if not shape._contains(shape.to_internal_repr(value)):  # Optuna lets it through
            raise InputError(f"{self._action} proposed {key}={value}, outside {dimension}")
        if math.isinf(dimension.size):
            return proposals.shortened(float(value), dimension)
        return dimension.value_at(dimension.index_of(value))


def _state_of(values: list[float] | None) -> TrialState:
    return TrialState.COMPLETE if values else TrialState.FAIL
