"""A dry run of the user's sampler on made-up scores, so that its faults cost no training."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import optuna

from arcl_tune.config.keys import Values
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.search import plugin_sampler
from arcl_tune.study.search.trial_scores import TrialScores

_TRIALS = 12  # Optuna's samplers begin to use their models after 10

logger = logging.getLogger(__name__)


def check_sampler(spec: StudySpec) -> None:
    """Raise an InputError if a plug-in sampler fails, and pass on its warnings."""
    if not is_plugin(spec.sampler.name):
        return
    with _collected_warnings() as said:
        repeats = [_dry_run(search) == _dry_run(search) for search in spec.searches().values()]
    for message in dict.fromkeys(re.sub(r" in (?i:trial)#\d+", "", each) for each in said):
        logger.warning("In a dry run of the sampler: %s", message)
    if not all(repeats):
        logger.warning(
            "The sampler %s proposes other points each time, so the search cannot be repeated, and "
            "the sampler loses its state when the search is resumed. Make it use its seed.",
            spec.sampler.name,
        )


def _dry_run(spec: StudySpec) -> list[Values]:
    sampler, generator = plugin_sampler.PluginSampler(spec), np.random.default_rng(0)
    bounds = sum(len(each.excesses(0)) for each in spec.constraints.values())
    trials: list[TrialScores] = []
    for known in range(int(min(_TRIALS, spec.trials, spec.point_count))):
        scores = generator.uniform(0, 100, (1, len(spec.objectives)))
        excesses = generator.normal(size=(1, bounds)) if bounds else None
        params = sampler.propose(trials, known)
        trials.append(TrialScores(params, ["finished"], scores, 1, excesses, known))
    return [trial.params for trial in trials]


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Collect the warnings that would be logged or shown for every trial, to say each once."""
    said: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            said.append(record.getMessage())

    sources = [optuna.logging.get_logger("optuna"), plugin_sampler.logger]
    before = [(source.handlers, source.propagate, source.level) for source in sources]
    for source in sources:
        source.handlers, source.propagate = [Collector()], False
        source.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings(record=True) as shown:
            yield said
        said += [str(each.message) for each in shown]
    finally:
        for source, (handlers, propagate, level) in zip(sources, before, strict=True):
            source.handlers, source.propagate = handlers, propagate
            source.setLevel(level)
