"""A study's records at one moment, with each trial's runs gathered."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev

from arcl_tune.config.spec import Bounds, StudySpec
from arcl_tune.errors import InputError
from arcl_tune.study.store.records import RunRecord, Status, StudyRecord, TrialRecord

BASELINE = "baseline"  # the variant of a confirmation that the winner is compared with

Runs = list[tuple[TrialRecord, RunRecord]]


@dataclass(frozen=True)
class Trial:
    """A trial's record, together with its runs."""

    record: TrialRecord
    runs: list[RunRecord]  # one per seed of the study, started or not

    @property
    def status(self) -> Status:
        statuses = {run.status for run in self.runs}
        worst_first: tuple[Status, ...] = ("unfinished", "failed", "diverged", "pruned", "finished")
        return next(status for status in worst_first if status in statuses)

    @cached_property
    def means(self) -> dict[str, float]:
        """Each metric's mean over the seeds. It is empty unless every seed has finished."""
        return {name: fmean(values) for name, values in self._by_metric().items()}

    @cached_property
    def spreads(self) -> dict[str, float]:
        """Sample standard deviations over the seeds; empty with a single seed."""
        return {name: stdev(v) for name, v in self._by_metric().items() if len(v) > 1}

    @property
    def statistics(self) -> dict[str, float]:
        """The means, and the spreads as METRIC_std."""
        return self.means | {f"{name}_std": spread for name, spread in self.spreads.items()}

    def meets(self, constraints: Mapping[str, Bounds]) -> bool:
        """Whether the trial's means over its seeds lie within all of these bounds."""
        return all(
            name in self.means and bounds.excess(self.means[name]) <= 0
            for name, bounds in constraints.items()
        )

    def worst_under(self, attack: str, scenario: str) -> float | None:
        """The mean worst case on an attack's images, if every seed had the same attacks on them."""
        found, bases = [], set()
        for run in self.runs:
            if not (done := run.attacks.get(attack)) or not done.worst_faa:
                return None
            found.append(done.worst_faa[scenario])
            covering = (name for name, other in run.attacks.items() if other.images >= done.images)
            bases.add((done.images, frozenset(covering)))
        return fmean(found) if len(bases) == 1 else None

    def _by_metric(self) -> dict[str, list[float]]:
        """The values of each metric that every seed has, from the same attacks and images."""
        names = self.runs[0].metrics if self.status == "finished" else ()
        is_attacked = any(run.attacks for run in self.runs)
        return {
            name: [run.metrics[name] for run in self.runs]
            for name in names
            if (not is_attacked or len({run.basis_of(name) for run in self.runs}) == 1)
            and all(name in run.metrics for run in self.runs)
        }


@dataclass(frozen=True)
class Snapshot:
    """A study's record and all of its trials, as they were read at one moment."""

    study: StudyRecord
    trials: list[Trial]  # those that the study file covers, so their numbers may have gaps
    dropped: list[Trial] = field(default_factory=list)  # the others

    def trial(self, number: int) -> Trial:
        """The trial that a user has named with --trial."""
        name, count = self.study.spec.name, len(self.trials) + len(self.dropped)
        if reason := self.study.dropped.get(number):
            raise InputError(f"--trial: {name} no longer covers trial {number} ({reason})")
        for trial in self.trials:
            if trial.record.number == number:
                return trial
        present = f"its trials are 0 to {count - 1}" if count else "it has no trials yet"
        raise InputError(f"--trial: {name} has no trial {number}; {present}")

    def searches(self) -> dict[str | None, "Snapshot"]:
        """Each variant of a search as a search of its own. Any other study is its only entry."""
        specs = self.study.spec.searches()
        return {name: self._search_of(name, spec) if name else self for name, spec in specs.items()}

    def _search_of(self, variant: str, spec: StudySpec) -> "Snapshot":
        def alone(trial: Trial) -> Trial:
            params = {key: v for key, v in trial.record.params.items() if key in spec.space}
            record = trial.record.model_copy(update={"variant": None, "params": params})
            return Trial(record, trial.runs)

        own = {"spec": spec, "trial_count": self.study.budgets[variant], "budgets": {}}
        trials, dropped = (
            [alone(trial) for trial in each if trial.record.variant == variant]
            for each in (self.trials, self.dropped)
        )
        return Snapshot(self.study.model_copy(update=own), trials, dropped)

    @property
    def runs(self) -> Runs:
        return [(trial.record, run) for trial in self.trials for run in trial.runs]

    @property
    def distinct_runs(self) -> Runs:
        """Each run once. A run that several cells of a sweep share is listed under the first."""
        first: dict[str, tuple[TrialRecord, RunRecord]] = {}
        for trial, run in self.runs:
            first.setdefault(trial.run_key(run.seed), (trial, run))
        return list(first.values())

    @property
    def planned_runs(self) -> int:
        return self.study.trial_count * len(self.study.spec.seeds)

    @property
    def counts(self) -> Counter[str]:
        """Runs by status. Those of trials yet to be proposed count as unfinished."""
        counts = Counter[str](run.status for _, run in self.runs)
        counts["unfinished"] += self.planned_runs - counts.total()
        return +counts

    @property
    def settled_runs(self) -> int:
        return sum(run.is_settled for _, run in self.runs)

    @property
    def runs_done(self) -> float:
        """How many runs are done, with a fraction for each run that is under way."""
        return sum(1 if run.is_settled else run.progress for _, run in self.runs)

    @property
    def is_complete(self) -> bool:
        return self.settled_runs == self.planned_runs


def variant_name(trial: Trial) -> str:
    """The name of a trial's variant in a confirmation."""
    return f"trial_{trial.record.number}"


def winner_name(confirming: StudySpec) -> str:
    """The variant of a confirmation that holds the trial which won on validation."""
    return next(name for name in confirming.variants if name != BASELINE)
