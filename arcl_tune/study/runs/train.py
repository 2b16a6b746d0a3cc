"""Train one run from its last checkpoint, and save its record, checkpoints and final model."""

import logging
import shutil
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import torch

from arcl_tune.config import imports
from arcl_tune.config.keys import is_plugins_own, to_values
from arcl_tune.core import deployment, hardware
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import Diverged
from arcl_tune.core.trainer import Trainer
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.runs.running_code import RunningCode
from arcl_tune.study.store.curve import MEMORY, SPEED, TIME, Curve
from arcl_tune.study.store.folder import CHECKPOINT, StudyFolder, weights_name
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.lease import RunLease
from arcl_tune.study.store.records import RunRecord, TaskRecord, TrialRecord, describe_error, now
from arcl_tune.study.store.tensors import load_tensors

PROGRESS_SECONDS = 5

logger = logging.getLogger(__name__)


class TrainRunner:
    """Trains one run, and keeps its folder up to date so that it can be resumed."""

    def __init__(self, folder: StudyFolder, trial: TrialRecord, seed: int) -> None:
        self._lease = RunLease(folder, trial, seed)
        self._study, self._run = self._lease.study, self._lease.run
        self._stored = StoredRun(folder, trial, self._run)
        self._checkpoint = self._lease.path / CHECKPOINT
        self._recorded_at = time.monotonic()

    def execute(
        self,
        benchmarks: Mapping[str, Benchmark],
        device: torch.device,
        versions: Mapping[str, str],
        on_task_end: Callable[[RunRecord], None] = lambda run: None,
    ) -> RunRecord:
        """Train the run and return its record, which also holds any divergence or error."""
        run, data = self._run, self._stored.trial.digests[DATA]
        if run.is_settled:
            return run
        with self._lease.held(device, versions) as environment, imports.watching() as loads:
            try:
                self._begin(environment)
                state = self._read_checkpoint()
                code = RunningCode(self._study, self._stored.trial, run, bool(state), loads)
                hardware.reset_peak_memory(device)
                trainer = self._build(benchmarks[data], device)
                code.begin()
                run.class_order = trainer.benchmark.class_names
                run.task_images = [len(trainer.scored.rows_of(t.current)) for t in trainer.tasks]
                if state:
                    trainer.load_state_dict(state)
                    if (curve := Curve(columns=state.get("curve", {}))).epochs > run.curve.epochs:
                        run.curve = curve  # the worker was lost before it wrote the record
                    state.clear()
                self._record(trainer)
                self._train(trainer, code, on_task_end)
                self._lease.save(weights_name(), deployment.final_state(trainer))
                run.metrics = run.training_metrics()
                run.end("finished")
            except Diverged as divergence:
                run.end("diverged", str(divergence))
            except Exception as error:
                run.end("failed", describe_error(error))
                run.traceback = traceback.format_exc()
            self._record()
        if run.is_settled:
            self._checkpoint.unlink(missing_ok=True)
        return run

    def _begin(self, environment: dict[str, str]) -> None:
        run = self._run
        if (attacks := self._lease.path / "attacks").exists():
            shutil.rmtree(attacks)  # they were on a model that this training replaces
        if not run.started_at:  # its record was deleted, and with it the checkpoint's code
            self._checkpoint.unlink(missing_ok=True)
        run.status, run.error, run.traceback, run.finished_at = "unfinished", None, None, None
        run.started_at = run.started_at or now()
        if run.settings["train.precision"] == "auto":
            run.settings["train.precision"] = self._study.auto_precision
        if run.environments[-1:] != [environment]:
            run.environments.append(environment)

    def _read_checkpoint(self) -> dict[str, Any] | None:
        if not self._checkpoint.exists():
            return None
        if not (state := load_tensors(self._checkpoint)):
            logger.warning("%s is damaged, so that run starts again", self._checkpoint)
        return state

    def _build(self, benchmark: Benchmark, device: torch.device) -> Trainer:
        run, settings = self._run, self._stored.settings(pretrained=True)
        # A plug-in may have gained settings since a --keep-runs.
        values = to_values(settings)
        run.settings |= {key: value for key, value in values.items() if is_plugins_own(key, values)}
        return Trainer(settings, benchmark, run.seed, device)

    def _train(
        self, trainer: Trainer, code: RunningCode, on_task_end: Callable[[RunRecord], None]
    ) -> None:
        interval = 60 * self._study.spec.checkpoint_minutes
        saved_at = time.monotonic()
        while not trainer.finished:
            task_ended = self._train_epoch(trainer)
            if code.update():  # before any checkpoint that the new module has shaped
                self._record()
            if task_ended and trainer.settings.record.task_weights and not trainer.finished:
                # Before the checkpoint, which would resume past this task.
                self._lease.save(weights_name(len(trainer.results)), trainer.final_state())
            if task_ended or time.monotonic() - saved_at >= interval:
                # The checkpoint goes first, so the record never shows a task that could be lost.
                curve = {"curve": self._run.curve.columns}
                self._lease.save(self._checkpoint.name, trainer.state_dict() | curve)
                saved_at = time.monotonic()
            if task_ended or time.monotonic() - self._recorded_at >= PROGRESS_SECONDS:
                self._record(trainer)
            if task_ended:
                on_task_end(self._run)

    def _train_epoch(self, trainer: Trainer) -> bool:
        """Train an epoch, enter it in the curve, and return whether it has ended a task."""
        run, before = self._run, trainer.last_epoch
        try:
            return trainer.train_epoch() is not None
        finally:  # an epoch counts even if the evaluation after it fails
            run.scalars = trainer.logged
            if (epoch := trainer.last_epoch) and epoch is not before:
                assert run.started_at
                kind = "adversarial" if trainer.robust_loss.classifies_adversarial else "clean"
                values = {
                    TIME: 1000 * (now() - run.started_at).total_seconds(),
                    "loss": epoch.loss,
                    f"{kind}_train_accuracy": epoch.accuracy,
                    "learning_rate": epoch.learning_rate,
                    SPEED: epoch.images_per_second,
                    MEMORY: hardware.peak_memory(trainer.scored.device),
                }
                run.curve.put(epoch.number, values)

    def _record(self, trainer: Trainer | None = None) -> None:
        run = self._run
        if trainer:
            run.progress, run.scalars = trainer.progress, trainer.logged if trainer.epoch else {}
            del run.tasks[len(trainer.results) :]
            new_results = trainer.results[len(run.tasks) :]
            run.tasks += [TaskRecord(ended_at=now(), **asdict(result)) for result in new_results]
        earlier, self._recorded_at = self._recorded_at, time.monotonic()
        run.seconds += self._recorded_at - earlier
        self._lease.write("run.json", run)
