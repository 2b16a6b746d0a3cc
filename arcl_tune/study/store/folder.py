"""The study folder: where each record and run is saved. It is the only truth about a study."""

import json
import logging
import os
from pathlib import Path
from typing import Any, TypeVar

from arcl_tune.errors import InputError
from arcl_tune.study.store.files import write_atomically
from arcl_tune.study.store.records import FORMAT, Record, RunRecord, StudyRecord, TrialRecord
from arcl_tune.study.store.snapshot import Snapshot, Trial

CHECKPOINT = "checkpoint.pt"

R = TypeVar("R", bound=Record)

logger = logging.getLogger(__name__)


class StudyFolder:
    """The paths in a study's folder, and the reading and writing of its records."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.study_file = self.path / "study.json"
        self.report = self.path / "report"
        self.ray_log = self.path / "ray.log"
        self.lock = self.path / ".lock"
        self.ray_lock = self.path / ".ray.lock"
        self.mirror_lock = self.path / ".mirror.lock"
        self.positions = self.path / ".running"
        self.shared_scratch = self.path / ".scratch"  # Tune's, when every node must see it

    def trial_file(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04}.json"

    def run_folder(self, trial: TrialRecord, seed: int) -> Path:
        return self.path / "runs" / trial.run_key(seed)

    def run_file(self, trial: TrialRecord, seed: int) -> Path:
        return self.run_folder(trial, seed) / "run.json"

    def position_file(self, trial: TrialRecord, seed: int) -> Path:
        return self.positions / trial.run_key(seed)

    def first_task_file(self, name: str) -> Path:
        return self.path / "first-tasks" / f"{name}.pt"

    def weights_file(self, digest: str) -> Path:
        return self.path / "weights" / f"{digest}.pt"

    def read_study(self) -> StudyRecord:
        if not self.study_file.is_file():
            beside = [f.parent for root in (self.path, self.path.parent) for f in studies_in(root)]
            hint = f"; studies nearby: {', '.join(map(str, beside[:5]))}" if beside else ""
            raise InputError(f"{self.path} is not a study folder: it has no study.json{hint}")
        return self.read(self.study_file, StudyRecord)

    def read_trial(self, number: int) -> TrialRecord:
        return self.read(self.trial_file(number), TrialRecord)

    def read_trials(self) -> list[TrialRecord]:
        paths = (self.path / "trials").glob("[0-9]*.json")
        trials = sorted((self.read(path, TrialRecord) for path in paths), key=lambda t: t.number)
        for number, trial in enumerate(trials):
            if trial.number != number:
                raise InputError(f"{self.trial_file(number)} is missing; restore it from a copy")
        return trials

    def read_run(self, study: StudyRecord, trial: TrialRecord, seed: int) -> RunRecord:
        try:
            return self.read(self.run_file(trial, seed), RunRecord)
        except FileNotFoundError:
            return RunRecord(seed=seed, split=study.spec.split, settings=trial.settings)

    def read_with_runs(self, study: StudyRecord, trial: TrialRecord) -> Trial:
        runs = [self.read_run(study, trial, seed) for seed in study.spec.seeds]
        return Trial(study.placed(trial), runs)

    def snapshot(self, study: StudyRecord | None = None) -> Snapshot:
        """The folder's trials under its own record, or under one that a launch would write."""
        study = study or self.read_study()
        trials = [self.read_with_runs(study, trial) for trial in self.read_trials()]
        covered = [trial for trial in trials if trial.record.number not in study.dropped]
        return Snapshot(study, covered, [t for t in trials if t.record.number in study.dropped])

    def write_study(self, study: StudyRecord) -> None:
        self.write(self.study_file, study)

    def write_trial(self, trial: TrialRecord) -> None:
        self.write(self.trial_file(trial.number), trial)

    def write_run(self, trial: TrialRecord, run: RunRecord) -> None:
        self.write(self.run_file(trial, run.seed), run)

    def withdraw_pruning(self, trial: Trial) -> None:
        """Mark a trial's pruned runs as unfinished again, so that halving judges it anew."""
        for run in trial.runs:
            if run.status == "pruned":
                run.status, run.finished_at = "unfinished", None
                self.write_run(trial.record, run)

    def write(self, path: Path, record: Record) -> None:
        """Write a record and a spare copy. The spare goes first, so it is never the older one."""
        record.format = FORMAT  # it may have been read from an earlier one
        content = record.model_dump_json(indent=1).encode() + b"\n"
        for target in (_spare_of(path), path):
            write_atomically(target, content)

    def restore_damaged_records(self) -> None:
        for path in self.path.rglob("*.json"):
            if (spare := _spare_of(path)).exists() and not _is_json(path) and _is_json(spare):
                write_atomically(path, spare.read_bytes())
                logger.warning("%s was damaged, and has been restored from its spare copy", path)

    def read(self, path: Path, model: type[R]) -> R:
        try:
            content = _content_or_spare(path)
            if content["format"] <= FORMAT:
                return model.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            remedy = "; delete it to train that run again" if model is RunRecord else ""
            raise InputError(f"{path} is damaged ({str(error).splitlines()[0]}){remedy}") from None
        raise InputError(
            f"{path} has format {content['format']}, but this arcl-tune reads format {FORMAT}; "
            "upgrade arcl-tune"
        )


def weights_name(after_task: int | None = None) -> str:
    """The file of a run's final model, or of its model after an earlier task, counted from 1."""
    return f"task{after_task}.pt" if after_task else "final.pt"


def model_path(trial: TrialRecord, run: RunRecord) -> str | None:
    """Where a finished run's weights are within its study."""
    return f"runs/{trial.run_key(run.seed)}/{weights_name()}" if run.status == "finished" else None


def _spare_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.spare")


def _content_or_spare(path: Path) -> Any:
    """Parse a record, or its spare if it is damaged. A deleted record asks for a new run."""
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        if not _spare_of(path).exists():
            raise
        return json.loads(_spare_of(path).read_bytes())


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return False
    return True


def studies_in(root: Path) -> list[Path]:
    """The study.json of each study directly under a folder."""
    return sorted(root.glob("*/study.json"))
