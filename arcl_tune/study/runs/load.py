"""A finished run's stored models, rebuilt."""

from dataclasses import dataclass
from pathlib import Path

import torch

from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.trainer import Trainer
from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.store.diagnosis import task_weights_name
from arcl_tune.study.store.files import load_model
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.lease import RunLease
from arcl_tune.study.store.records import RunRecord, TrialRecord


@dataclass(frozen=True)
class StoredRun:
    folder: StudyFolder
    trial: TrialRecord
    run: RunRecord

    @property
    def path(self) -> Path:
        return self.folder.run_folder(self.trial, self.run.seed)

    @property
    def identity(self) -> str:
        """The same wherever the study is moved."""
        return f"{self.folder.read_study().id} {self.path.name} {self.run.finished_at}"

    def rebuild(
        self, benchmark: Benchmark, device: torch.device, after_task: int | None = None
    ) -> Trainer:
        try:
            settings = RunLease(self.folder, self.trial, self.run.seed).settings("none")
        except StudyError as error:
            raise InputError(f"{self.path}: {error}") from None
        trainer = Trainer(settings, benchmark, self.run.seed, device)
        file = self.path / (task_weights_name(after_task) if after_task else "final.pt")
        trainer.load_final_state(load_model(file))
        return trainer
