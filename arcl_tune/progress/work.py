"""How far each run of a command has got."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Protocol

from arcl_tune.analysis.words import eps_text
from arcl_tune.study.store.attack_records import Attack
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.outcomes import AttackPlan, attack_progress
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


class Work(Protocol):
    """The runs of a command, as the progress display sees them."""

    total: int
    opening: str

    def states(self) -> dict[str, RunState]: ...


class TrainingWork:
    """The progress of a study's training, read from its records."""

    def __init__(self, study_path: Path, notes: Sequence[str] = ()) -> None:
        self._folder = folder = StudyFolder(study_path)
        snapshot = folder.snapshot()
        self.total = snapshot.planned_runs
        self.opening = "\n".join([*notes, _opening(snapshot, study_path)])
        self._watcher = Watcher(folder)
        self._states: dict[str, RunState] = {}

    def states(self) -> dict[str, RunState]:
        for trial in self._watcher.changed():
            for run in () if trial.record.number in self._watcher.study.dropped else trial.runs:
                self._states[trial.record.run_label(run.seed)] = RunState(
                    1 if run.is_settled else run.progress,
                    run.seconds,
                    self._outcome(trial.record, run) if run.finished_at else None,
                    run.finished_at,
                    is_taken=bool(run.reused_from),
                )
        return dict(self._states)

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
