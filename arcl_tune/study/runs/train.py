"""Train one run from its last checkpoint, and save its record, checkpoints and final model."""

import logging
import shutil
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import torch

from arcl_tune.config import imports
from arcl_tune.config.keys import is_plugins_own, to_values
from arcl_tune.config.stored import with_capture_as
from arcl_tune.core import deployment
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import Diverged
from arcl_tune.core.trainer import Trainer
from arcl_tune.study.periodic import every
from arcl_tune.study.runs.first_task import FirstTask
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.runs.narrator import Narrator
from arcl_tune.study.runs.output import logged_output
from arcl_tune.study.runs.running_code import RunningCode
from arcl_tune.study.store.curve import Curve
from arcl_tune.study.store.folder import CHECKPOINT, StudyFolder, weights_name
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.lease import RunLease, Superseded
from arcl_tune.study.store.records import RunRecord, TaskRecord, TrialRecord, now
from arcl_tune.study.store.run_log import RunLog
from arcl_tune.study.store.tensors import load_tensors

PROGRESS_SECONDS = 5
POSITION_SECONDS = 2

logger = logging.getLogger(__name__)


class TrainRunner:
    """Trains one run, and keeps its folder up to date so that it can be resumed."""

    def __init__(self, folder: StudyFolder, trial: TrialRecord, seed: int) -> None:
        self._lease = RunLease(folder, trial, seed)
        self._study, self._run = self._lease.study, self._lease.run
        self._stored = StoredRun(folder, trial, self._run)
        self._first_task = FirstTask(folder, self._study, trial, self._run)
        self._checkpoint = self._lease.path / CHECKPOINT
        self._recorded_at = self._counted_at = time.monotonic()
        self._recording, self._is_record_behind = threading.Lock(), False

    def execute(
        self,
        benchmarks: Mapping[str, Benchmark],
        device: torch.device,
        versions: Mapping[str, str],
        on_task_end: Callable[[RunRecord], None] = lambda run: None,
        echo: bool = True,
    ) -> RunRecord:
        """Train the run and return its record, which also holds any divergence or error.

        Without `echo`, what its plug-ins print goes only to the run's log.
        """
        run, data = self._run, self._stored.trial.digests[DATA]
        if run.is_settled:
            return run
        with (
            self._lease.held(device, versions) as environment,
            logged_output(self._lease.path, run.settings, echo) as log,
            self._shown(narrator := Narrator(run, log, device)),
            imports.watching() as loads,
        ):
            try:
                narrator.launch(self._stored.trial, environment)
                self._begin(environment)
                state = self._read_checkpoint()
                code = RunningCode(self._study, self._stored.trial, run, bool(state), loads)
                trainer = self._build(benchmarks[data], device)
                code.begin()
                run.class_order = trainer.benchmark.class_names
                run.task_images = [len(trainer.scored.rows_of(t.current)) for t in trainer.tasks]
                if state:
                    trainer.load_state_dict(state)
                    narrator.resume(trainer, Curve(columns=state.get("curve", {})))
                    state.clear()
                    self._record(trainer)
                elif self._start(trainer, narrator, log):
                    on_task_end(run)
                self._train(trainer, code, narrator, on_task_end)
                self._lease.save(weights_name(), deployment.final_state(trainer))
                run.metrics = run.training_metrics()
                run.end("finished")
                log.note("The run finished.")
            except Diverged as divergence:
                run.end("diverged", str(divergence))
                narrator.diverge(divergence)
            except Exception as error:
                run.end("failed", log.note_failure("The run", error))
                run.traceback = traceback.format_exc()
            self._record()
        if run.is_settled:
            self._checkpoint.unlink(missing_ok=True)
        return run

    def _begin(self, environment: dict[str, str]) -> None:
        run, self._counted_at = self._run, time.monotonic()  # it may have waited for its turn
        if (attacks := self._lease.path / "attacks").exists():
            shutil.rmtree(attacks)  # they were on a model that this training replaces
        if not run.started_at:  # its record was deleted, and with it the checkpoint's code
            self._checkpoint.unlink(missing_ok=True)
        run.status, run.error, run.traceback, run.finished_at = "unfinished", None, None, None
        run.started_at = run.started_at or now()
        if run.settings["train.precision"] == "auto":
            run.settings["train.precision"] = self._study.auto_precision
        # `auto` and false give the same run, so the file may have changed from one to the other.
        spec, trial = self._study.spec, self._study.placed(self._stored.trial)
        stated = spec.fixed | trial.params | spec.variants.get(trial.variant or "", {})
        is_off = stated.get("train.capture") is False
        run.settings = with_capture_as(False if is_off else "auto", run.settings)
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

    def _start(self, trainer: Trainer, narrator: Narrator, log: RunLog) -> bool:
        """Begin a run that has no checkpoint, and return whether it took another's first task."""
        self._run.first_task_from = None
        self._record(trainer)
        if not (state := self._first_task.take(log)):
            return False
        trainer.load_state_dict(state)
        narrator.resume(trainer, self._run.curve)
        self._record()  # so that no checkpoint holds that task unless the record says whose it is
        self._save(trainer, task_ended=True)
        self._record(trainer)
        return True

    def _train(
        self,
        trainer: Trainer,
        code: RunningCode,
        narrator: Narrator,
        on_task_end: Callable[[RunRecord], None],
    ) -> None:
        interval = 60 * self._study.spec.checkpoint_minutes
        saved_at = time.monotonic()
        while not trainer.finished:
            with narrator.epoch(trainer):
                task_ended = trainer.train_epoch() is not None
            if code.update():  # before any checkpoint that the new module has shaped
                self._record()
            if task_ended or time.monotonic() - saved_at >= interval:
                # The checkpoint goes first, so the record never shows a task that could be lost.
                self._save(trainer, task_ended)
                saved_at = time.monotonic()
            if task_ended or time.monotonic() - self._recorded_at >= PROGRESS_SECONDS:
                self._record(trainer)
            else:
                self._run.progress, self._is_record_behind = trainer.progress, True
            if task_ended:
                if len(trainer.results) == 1:
                    self._first_task.offer(trainer.state_dict())
                on_task_end(self._run)

    def _save(self, trainer: Trainer, task_ended: bool) -> None:
        if task_ended and trainer.settings.record.task_weights and not trainer.finished:
            # Before the checkpoint, which would resume past this task.
            self._lease.save(weights_name(len(trainer.results)), trainer.final_state())
        curve = {"curve": self._run.curve.columns}
        self._lease.save(self._checkpoint.name, trainer.state_dict() | curve)

    @contextmanager
    def _shown(self, narrator: Narrator) -> Iterator[None]:
        """Keep the run's position and its record current from a thread, even if a step hangs."""
        shown = narrator.position()

        def follow() -> None:
            nonlocal shown
            if (position := narrator.position()) != shown:  # the file's age says when it moved
                self._lease.show(shown := position)
            is_due = time.monotonic() - self._recorded_at >= PROGRESS_SECONDS
            if self._is_record_behind and is_due:
                with suppress(OSError, Superseded):  # training meets these at its next write
                    self._record()

        self._lease.show(shown)
        try:
            with every(POSITION_SECONDS, follow, "position"):
                yield
        finally:
            self._lease.show(None)

    def _record(self, trainer: Trainer | None = None) -> None:
        run = self._run
        with self._recording:
            if trainer:
                run.progress = trainer.progress
                run.scalars = trainer.logged if trainer.epoch else {}
                del run.tasks[len(trainer.results) :]
                new_results = trainer.results[len(run.tasks) :]
                run.tasks += [TaskRecord(ended_at=now(), **asdict(new)) for new in new_results]
            self._is_record_behind, moment = False, time.monotonic()
            run.seconds += moment - self._counted_at
            self._counted_at = moment
            self._lease.write("run.json", run)
            self._recorded_at = moment
