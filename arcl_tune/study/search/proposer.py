"""A search's next point, from a built-in sampler or from the user's own."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import optuna

from arcl_tune.config.keys import Values
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.search import proposals
from arcl_tune.study.search.plugin_sampler import PluginSampler
from arcl_tune.study.search.trial_scores import TrialScores


class Proposal(NamedTuple):
    """A point, and what its trial's record keeps so that a plug-in's proposal can be repeated."""

    params: Values
    results_known: int | None = None


class Proposer:
    """Proposes the trials of one search, or of one variant. Its list of trials may only grow."""

    def __init__(self, spec: StudySpec) -> None:
        self._spec = spec

    def propose(self, trials: Sequence[TrialScores], known: int) -> Proposal:
        """Propose a point that has not been tried, from the results of the first `known` trials."""
        spec = self._spec
        if not is_plugin(spec.sampler.name):
            return Proposal(proposals.propose(spec, trials, known))
        if spec.untried_starts([trial.params for trial in trials]):
            return Proposal(proposals.propose_at_random(spec, trials))
        return Proposal(self._plugin.propose(trials, known), known)

    @cached_property
    def _plugin(self) -> PluginSampler:
        optuna.logging.set_verbosity(optuna.logging.ERROR)  # the dry run has shown its warnings
        return PluginSampler(self._spec)
