"""A study's trials as Optuna's trials."""

from datetime import datetime
from itertools import takewhile
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from arcl_tune.analysis.attack_sets import attack_images
from arcl_tune.analysis.choices import winning_cells
from arcl_tune.config.space import Choices
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.search.distributions import distribution_of
from arcl_tune.study.store.snapshot import Snapshot, Trial

STUDY_ID = "arcl_tune_id"  # the attribute that marks an exported study and each of its trials

_STATES = {
    "finished": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
    "dropped": TrialState.FAIL,
    "unfinished": TrialState.RUNNING,
}


class OptunaTrials:
    """Converts a study's trials, so that Optuna finds the same best ones as `Results`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._study, self._spec = snapshot, snapshot.study, snapshot.study.spec
        self._distributions = _distributions(self._spec)
        winners = winning_cells(snapshot).values() if self._spec.confirms else ()
        self._winners = {cell.record.number for cell in winners if cell}

    def all(self) -> list[FrozenTrial]:
        """Every trial in order. Dropped ones are among them, since Optuna's numbers have no gap."""
        trials = self._snapshot.trials + self._snapshot.dropped
        return [self._convert(trial) for trial in sorted(trials, key=lambda t: t.record.number)]

    @property
    def constraint_names(self) -> list[str]:
        """What each of a trial's constraint values stands for."""
        if self._spec.confirms:
            return ["is its search's winner on the validation split"]
        return [f"{metric} {bounds}" for metric, bounds in self._spec.constraints.items()]

    def _convert(self, trial: Trial) -> FrozenTrial:
        dropped = self._study.dropped.get(trial.record.number)
        status = trial.status if dropped is None else "dropped"
        state = _STATES[status]
        if state == TrialState.RUNNING and not any(run.started_at for run in trial.runs):
            state = TrialState.WAITING
        params = {} if status == "dropped" else self._params(trial)
        is_complete = state == TrialState.COMPLETE
        system_attrs: dict[str, Any] = {STUDY_ID: self._study.id}
        if is_complete and (excesses := self._excesses(trial)):
            system_attrs["constraints"] = excesses  # optuna-dashboard does not read named ones
        frozen = optuna.trial.create_trial(
            state=state,
            values=[trial.means[name] for name in self._spec.objectives] if is_complete else None,
            params=params,
            distributions={key: self._distributions[key] for key in params},
            user_attrs={"status": status} | self._attributes(trial, params, dropped),
            system_attrs=system_attrs,
            intermediate_values={} if status == "dropped" else self._means_so_far(trial),
        )
        start, end = self._times(trial)
        frozen.number = trial.record.number
        frozen.datetime_start = None if state == TrialState.WAITING else start
        frozen.datetime_complete = end if state.is_finished() else None
        return frozen

    def _params(self, trial: Trial) -> dict[str, Any]:
        """The variant's name, and the values from the space or the grid."""
        variant = trial.record.variant
        own = self._spec.variants.get(variant or "", {})
        given = trial.record.params.items()
        varied = {key: v for key, v in given if key in self._distributions and key not in own}
        return {"variant": variant} | varied if variant else varied

    def _excesses(self, trial: Trial) -> list[float]:
        if self._spec.confirms:  # test scores must choose nothing
            return [float(trial.record.number not in self._winners)]
        return [bounds.excess(trial.means[name]) for name, bounds in self._spec.constraints.items()]

    def _attributes(
        self, trial: Trial, params: dict[str, Any], dropped: str | None
    ) -> dict[str, Any]:
        found: dict[str, Any] = dict(trial.means)
        for name in (*self._spec.objectives, *self._spec.constraints):
            scored = (run for run in trial.runs if name in run.metrics)
            found[f"{name}_by_seed"] = {str(run.seed): run.metrics[name] for run in scored}
            found[f"{name}_std"] = trial.spreads.get(name)
        found |= {f"{name}_images": n for name, n in attack_images(trial, trial.means).items()}
        found["settings"] = {k: v for k, v in trial.record.params.items() if k not in params}
        found["errors"] = {str(run.seed): run.error for run in trial.runs if run.error}
        found["dropped"] = dropped
        return {name: value for name, value in found.items() if value not in (None, {})}

    def _means_so_far(self, trial: Trial) -> dict[int, float]:
        """The objective's mean over the first seeds, by their number, as halving compares them."""
        if len(self._spec.objectives) > 1:  # Optuna has no intermediate values for several
            return {}
        finished = takewhile(lambda run: run.status == "finished", trial.runs)
        scores = [run.metrics[self._spec.objectives[0]] for run in finished]
        return {count: fmean(scores[:count]) for count in range(1, len(scores) + 1)}

    def _times(self, trial: Trial) -> tuple[datetime, datetime]:
        """Its first start and its last end, in local time without a zone, as Optuna has them."""
        moments = [m for run in trial.runs for m in (run.started_at, run.finished_at) if m]
        local = [m.astimezone().replace(tzinfo=None) for m in moments or [self._study.created_at]]
        return min(local), max(local)


def _distributions(spec: StudySpec) -> dict[str, BaseDistribution]:
    """One distribution for each varied key, which Optuna requires to be the same in all trials."""
    dimensions = spec.space | {key: Choices(choices=values) for key, values in spec.grid.items()}
    for own_space in spec.own_spaces.values():
        for key, own in own_space.items():  # a variant's method may read a list in its own type
            if isinstance(shared := dimensions[key], Choices) and isinstance(own, Choices):
                dimensions[key] = Choices(choices=list(dict.fromkeys(shared.choices + own.choices)))
    found: dict[str, BaseDistribution] = {k: distribution_of(d) for k, d in dimensions.items()}
    if spec.variants:
        found["variant"] = CategoricalDistribution(list(spec.variants))
    return found
