"""How far each run of a command has got."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Protocol

from arcl_tune.analysis.words import eps_text
from arcl_tune.config.tasks import task_count
from arcl_tune.study.ray.events import Placement
from arcl_tune.study.setup.precision import PRECISION
from arcl_tune.study.store.attack_records import Attack
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.outcomes import AttackPlan, attack_progress
from arcl_tune.study.store.positions import passes_per_step, read_position
from arcl_tune.study.store.records import RunId, RunRecord, TrialRecord
from arcl_tune.study.store.run_log import with_whereabouts
from arcl_tune.study.store.snapshot import Snapshot
from arcl_tune.study.store.watcher import Watcher
from arcl_tune.text import counted


@dataclass(frozen=True)
class RunState:
    """How far one run has got."""

    share: float  # done, from 0 to 1
    activity: object  # changes once a worker is at it
    outcome: str | None  # a line, once it has ended
    ending: object  # differs from one ending to the next
    is_taken: bool = False  # from another study, so it says nothing of the pace
    given: float = 0  # the part of `share` that is another run's first task
    seconds: float = 0  # that all of its tasks take, once that is known or can be predicted
    cost: float = 1  # its rough size beside the other runs


class Work(Protocol):
    """The runs of a command, as the progress display sees them."""

    total: int
    opening: str
    caveat: str  # words that follow the expected time

    def describe(self, placement: Placement) -> str: ...

    def states(self) -> dict[str, RunState]: ...


class TrainingWork:
    """The progress of a study's training, read from its records."""

    def __init__(self, study_path: Path, notes: Sequence[str] = ()) -> None:
        self._folder = folder = StudyFolder(study_path)
        snapshot = folder.snapshot()
        self.total = snapshot.planned_runs
        self.opening = "\n".join(
            [*notes, *_other_threads(snapshot), _opening(snapshot, study_path)]
        )
        self.caveat = ", if no trial is stopped early" if snapshot.study.spec.stopping else ""
        typical = snapshot.study.branch_settings or [t.record.settings for t in snapshot.trials]
        self._precisions = {values[PRECISION] for values in typical}
        self._labels: dict[str, str] = {}  # by the key of each run
        self._watcher = Watcher(folder)
        self._states: dict[str, RunState] = {}

    def describe(self, placement: Placement) -> str:
        names = {
            placement.precision or name if name == "auto" else name for name in self._precisions
        }
        evidence = self._folder.read_study().precision_evidence
        return _placed(placement, " and ".join(sorted(names))) + (
            f"\n{evidence.summary}" if evidence else ""
        )

    def states(self) -> dict[str, RunState]:
        for trial in self._watcher.changed():
            for run in () if trial.record.number in self._watcher.study.dropped else trial.runs:
                label = trial.record.run_label(run.seed)
                self._labels[trial.record.run_key(run.seed)] = label
                self._states[label] = RunState(
                    1 if run.is_settled else run.progress,
                    run.seconds,
                    self._outcome(trial.record, run) if run.finished_at else None,
                    run.finished_at,
                    is_taken=bool(run.reused_from),
                    given=(given := _given(run)),
                    seconds=run.seconds / (1 - given) if run.status == "finished" else 0,
                    cost=run.settings["train.epochs"] * passes_per_step(run.settings),
                )
        states = dict(self._states)
        for file in self._folder.positions.glob("*"):
            label = self._labels.get(file.name, "")
            if label and (position := read_position(file)) and position.expected_seconds:
                seconds = position.expected_seconds
                states[label] = replace(states[label], seconds=seconds, activity=seconds)
        return states

    def _outcome(self, trial: TrialRecord, run: RunRecord) -> str:
        source = f", taken from {run.reused_from}" if run.reused_from else ""
        if run.error:
            path = self._folder.run_folder(trial, run.seed)
            return f"{run.status}{source}: {with_whereabouts(run.error, path, run)}"
        if run.status != "finished":
            return run.status
        objectives = self._watcher.study.spec.objectives
        return ", ".join(f"{n.split('/')[-1]} {run.metrics[n]:.2f}" for n in objectives) + source


class AttackWork:
    """The progress of one attack on a study's runs, read from its records."""

    def __init__(
        self, study_path: Path, plan: AttackPlan, left: Mapping[RunId, Mapping[str, Attack]]
    ) -> None:
        self._folder, self._plan, self._left = StudyFolder(study_path), plan, left
        self._watcher, self.total = Watcher(self._folder), len(left)
        self._runs: dict[RunId, tuple[TrialRecord, RunRecord]] = {}
        self._catch_up()
        self._before = {run_id: run for run_id, (_, run) in self._runs.items()}
        self.opening = f"Attacking {counted(self.total, 'run')} in {study_path} with {plan.name}."
        self.caveat = ""

    def describe(self, placement: Placement) -> str:
        return _placed(placement, "float32")

    def states(self) -> dict[str, RunState]:
        self._catch_up()
        states = {}
        for run_id, (trial, run) in self._runs.items():
            shares, lines = [], []
            for key, attack in self._left[run_id].items():
                done, before = (r.every_attack.get(key) for r in (run, self._before[run_id]))
                if done and not (before and before.finished_at == done.finished_at):
                    shares.append(1.0)
                    lines.append(self._score(attack, done.faa["class_il"]))
                    continue
                shares.append(attack_progress(self._folder, trial, run.seed, key))
                if key in run.attack_errors:
                    lines.append(f"failed: {run.attack_errors[key]}")
            outcome = ", ".join(dict.fromkeys(lines)) if len(lines) == len(shares) else None
            states[trial.run_label(run.seed)] = RunState(fmean(shares), shares, outcome, outcome)
        return states

    def _score(self, attack: Attack, faa: float) -> str:
        plan = self._plan
        if plan.eps or plan.norm or plan.steps:
            return f"FAA {faa:.2f} at ε = {eps_text(attack.eps)}"
        return f"{attack.name}_faa {faa:.2f}"

    def _catch_up(self) -> None:
        for trial in self._watcher.changed():
            for run in trial.runs:
                if (key := (trial.record.number, run.seed)) in self._left:
                    self._runs[key] = (trial.record, run)


def _given(run: RunRecord) -> float:
    return 1 / task_count(run.settings["data.tasks"]) if run.first_task_from and run.tasks else 0


def _placed(placement: Placement, precision: str) -> str:
    at_once = placement.runs_at_once
    nodes = f" on {placement.nodes} nodes" if placement.nodes > 1 else ""
    amounts = f"{placement.cpus:g} CPU" + (f" and {placement.gpus:g} GPU" if placement.gpus else "")
    return (
        f"Device: {placement.device}, in {precision}. {counted(at_once, 'run')} at once{nodes}, "
        f"{'each ' if at_once > 1 else ''}with {amounts}."
    )


def _other_threads(snapshot: Snapshot) -> Iterator[str]:
    """A warning if the runs so far had another number of threads than this launch gives them."""
    now = str(snapshot.study.spec.resources.threads)
    own = (run for _, run in snapshot.runs if run.environments and not run.reused_from)
    earlier = {run.environments[-1].get("threads", now) for run in own}
    if len(earlier) == 1 and (was := earlier.pop()) != now and not snapshot.is_complete:
        yield (
            f"The runs so far had {counted(int(was), 'thread')} each, and the rest get {now}. "
            f"That changes their rounding; --cpus {was} keeps it."
        )


def _opening(snapshot: Snapshot, path: Path) -> str:
    if snapshot.is_complete:
        nothing = f"Nothing is left to train in {path}."
        if snapshot.study.spec.confirms:
            return nothing
        return f"{nothing} To start afresh, choose another --root."
    study = snapshot.study
    plan = f"{counted(study.trial_count, 'trial')} × {counted(len(study.spec.seeds), 'seed')}"
    has_trained = any(run.seconds and not run.reused_from for _, run in snapshot.runs)
    if done := snapshot.runs_done:
        verb = "Resuming" if has_trained else "Training"
        return f"{verb} {plan} in {path}, from {int(100 * done / snapshot.planned_runs)}%."
    return f"Training {plan} in {path}."
