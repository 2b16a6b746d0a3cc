"""Carry one run from its last checkpoint to its final record."""

import logging
import shutil
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import asdict

import torch

from arcl_tune.config.identity import DATA, WEIGHTS
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import Diverged
from arcl_tune.core.metrics import summarise
from arcl_tune.core.training import Training
from arcl_tune.study.diagnosis_records import task_weights_name
from arcl_tune.study.files import load_tensors
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.records import RunRecord, TaskRecord, TrialRecord, now
from arcl_tune.study.workplace import Workplace, describe_error

PROGRESS_SECONDS = 5

logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, folder: StudyFolder, trial: TrialRecord, seed: int) -> None:
        self._place = Workplace(folder, trial, seed)
        self._study, self._run = self._place.study, self._place.run
        self._digests = digests = trial.digests
        self._weights = folder.weights_file(digests[WEIGHTS]) if WEIGHTS in digests else "none"
        self._checkpoint = self._place.path / "checkpoint.pt"
        self._recorded_at = time.monotonic()

    def execute(
        self,
        benchmarks: Mapping[str, Benchmark],
        device: torch.device,
        versions: Mapping[str, str],
        on_task_end: Callable[[RunRecord], None] = lambda run: None,
    ) -> RunRecord:
        """Divergence and errors end up in the record; only an interruption is raised."""
        run = self._run
        if run.is_settled:
            return run
        with self._place.taken(device, versions) as environment:
            try:
                self._begin(environment)
                settings = self._place.settings(str(self._weights))
                training = Training(settings, benchmarks[self._digests[DATA]], run.seed, device)
                run.class_order = training.benchmark.class_names
                run.task_images = [len(training.scored.rows_of(t.current)) for t in training.tasks]
                self._restore(training)
                self._train(training, on_task_end)
                self._place.save("final.pt", training.final_state())
                run.metrics = summarise(run.matrices, run.split)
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
        if (attacks := self._place.path / "attacks").exists():
            shutil.rmtree(attacks)  # they were on a model that this training replaces
        run.status, run.error, run.traceback, run.finished_at = "unfinished", None, None, None
        run.started_at = run.started_at or now()
        if run.settings["train.precision"] == "auto":
            run.settings["train.precision"] = self._study.auto_precision
        if run.environments[-1:] != [environment]:
            run.environments.append(environment)

    def _restore(self, training: Training) -> None:
        if self._checkpoint.exists():
            if state := load_tensors(self._checkpoint):
                training.load_state_dict(state)
            else:
                logger.warning("%s is damaged, so that run starts again", self._checkpoint)
        self._record(training)

    def _train(self, training: Training, on_task_end: Callable[[RunRecord], None]) -> None:
        interval = 60 * self._study.spec.checkpoint_minutes
        saved_at = time.monotonic()
        while not training.finished:
            task_ended = training.advance() is not None
            if task_ended and training.settings.record.task_weights and not training.finished:
                # Before the checkpoint, which would resume past this task.
                self._place.save(task_weights_name(len(training.results)), training.final_state())
            if task_ended or time.monotonic() - saved_at >= interval:
                # The checkpoint goes first, so the record never shows a task that could be lost.
                self._place.save(self._checkpoint.name, training.state_dict())
                saved_at = time.monotonic()
            if task_ended or time.monotonic() - self._recorded_at >= PROGRESS_SECONDS:
                self._record(training)
            if task_ended:
                on_task_end(self._run)

    def _record(self, training: Training | None = None) -> None:
        run = self._run
        if training:
            run.progress = training.progress
            del run.tasks[len(training.results) :]
            new_results = training.results[len(run.tasks) :]
            run.tasks += [TaskRecord(ended_at=now(), **asdict(result)) for result in new_results]
        earlier, self._recorded_at = self._recorded_at, time.monotonic()
        run.seconds += self._recorded_at - earlier
        self._place.write("run.json", run)
