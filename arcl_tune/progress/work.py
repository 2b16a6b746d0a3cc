"""How far each run of a command has got."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.launch import AttackPlan
from arcl_tune.study.outcomes import attack_progress
from arcl_tune.study.records import RunRecord, TrialRecord
from arcl_tune.study.snapshot import Snapshot


@dataclass(frozen=True)
class RunState:
    share: float  # done, from 0 to 1
    activity: object  # changes once a worker is at it
    outcome: str | None  # a line, once it has ended
    ending: object  # differs from one ending to the next


class Work(Protocol):
    total: int
    opening: str

    def states(self) -> dict[str, RunState]: ...


class TrainingWork:
    def __init__(self, study_path: Path) -> None:
        self._folder = StudyFolder(study_path)
        snapshot = self._folder.snapshot()
        self.total, self.opening = snapshot.planned_runs, _opening(snapshot, study_path)

    def states(self) -> dict[str, RunState]:
        snapshot = self._folder.snapshot()
        objectives = snapshot.study.spec.objectives
        return {
            _label(trial, run): RunState(
                1 if run.is_settled else run.progress,
                run.seconds,
                _outcome(run, objectives) if run.finished_at else None,
                run.finished_at,
            )
            for trial, run in snapshot.runs
        }


class AttackWork:
    def __init__(self, study_path: Path, plan: AttackPlan) -> None:
        self._folder, self._plan = StudyFolder(study_path), plan
        self._study, self.total = self._folder.read_study(), len(plan.runs)
        self._before = {key: self._read(*key)[1].attacks.get(plan.name) for key in plan.runs}
        self.opening = f"Attacking {self.total} run(s) in {study_path} with {plan.name}"

    def states(self) -> dict[str, RunState]:
        name, states = self._plan.name, {}
        for key, before in self._before.items():
            trial, run = self._read(*key)
            share, outcome = attack_progress(self._folder, trial, run.seed, name), None
            if run.attacks.get(name) != before:
                share, outcome = 1, _outcome(run, [f"{run.split}/class_il/{name}_faa"])
            elif name in run.attack_errors:
                outcome = f"failed: {run.attack_errors[name]}"
            states[_label(trial, run)] = RunState(share, share, outcome, outcome)
        return states

    def _read(self, number: int, seed: int) -> tuple[TrialRecord, RunRecord]:
        trial = self._folder.read_trial(number)
        return trial, self._folder.read_run(self._study, trial, seed)


def _opening(snapshot: Snapshot, path: Path) -> str:
    if snapshot.is_complete:
        return f"Nothing is left to train in {path}; for a fresh start, choose another --name."
    plan = f"{snapshot.study.trial_count} trial(s) × {len(snapshot.study.spec.seeds)} seed(s)"
    if done := snapshot.runs_done:
        return f"Resuming {plan} in {path}, from {int(100 * done / snapshot.planned_runs)}%"
    return f"Training {plan} in {path}"


def _label(trial: TrialRecord, run: RunRecord) -> str:
    return f"trial {trial.number}, seed {run.seed}" + (f" [{trial.label}]" if trial.label else "")


def _outcome(run: RunRecord, metrics: list[str]) -> str:
    if run.status != "finished":
        return f"{run.status}: {run.error}"
    return ", ".join(f"{name.split('/')[-1]} {run.metrics[name]:.2f}" for name in metrics)
