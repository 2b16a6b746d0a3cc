"""Tell of a run's training as it goes on: in its curve, its log and its position."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from arcl_tune.core import hardware
from arcl_tune.core.evaluation import Diverged
from arcl_tune.core.trainer import EpochResult, Trainer
from arcl_tune.metrics import mean_accuracy
from arcl_tune.study.runs.pace import Pace
from arcl_tune.study.store.curve import MEMORY, SPEED, TIME, Curve
from arcl_tune.study.store.positions import Position
from arcl_tune.study.store.records import RunRecord, TrialRecord, now
from arcl_tune.study.store.run_log import RunLog


class Narrator:
    """Follows a trainer through one worker's turn at a run."""

    def __init__(self, run: RunRecord, log: RunLog, device: torch.device) -> None:
        self._run, self._log, self._device = run, log, device
        self._node = socket.gethostname()
        self._trainer: Trainer | None = None
        self._pace: Pace | None = None
        self._place = (0, 0)  # the task and the epoch, from 1
        self._done = 0  # epochs, through all tasks
        self._loss: float | None = None

    def launch(self, trial: TrialRecord, environment: Mapping[str, str]) -> None:
        name = trial.run_label(self._run.seed)
        self._log.note(f"Launched {name} on {self._node}, {environment['device']}.")
        hardware.reset_peak_memory(self._device)

    def resume(self, trainer: Trainer, saved: Curve) -> None:
        """Go on from a checkpoint, whose curve is the longer if it was the last file written."""
        self._run.curve = max(self._run.curve, saved, key=lambda curve: curve.epochs)
        self._done = done = (
            len(trainer.results) * self._run.settings["train.epochs"] + trainer.epoch
        )
        self._loss = self._run.curve.values("loss").get(done)
        total = trainer.task_count * self._run.settings["train.epochs"]
        self._log.note(f"Resumed from the checkpoint after {done} of {total} epochs.")

    @contextmanager
    def epoch(self, trainer: Trainer) -> Iterator[None]:
        """Follow an epoch. It counts once its steps are taken, even if its evaluation fails."""
        self._place, self._trainer = (len(trainer.results) + 1, trainer.epoch + 1), trainer
        before = trainer.last_epoch
        self._pace = pace = self._pace or Pace(trainer, self._run.settings)
        try:
            yield
        finally:
            if trainer.last_epoch and trainer.last_epoch is not before:
                pace.end_epoch(trainer.last_epoch)
                self._end_epoch(trainer, trainer.last_epoch)
        if not trainer.epoch:
            self._end_task(trainer)

    def _end_epoch(self, trainer: Trainer, epoch: EpochResult) -> None:
        run, (task, number) = self._run, self._place
        assert run.started_at
        self._done, self._loss, run.scalars = epoch.number, epoch.loss, trainer.logged
        kind = "adversarial" if trainer.robust_loss.classifies_adversarial else "clean"
        memory = hardware.peak_memory(self._device)
        values = {
            TIME: 1000 * (now() - run.started_at).total_seconds(),
            "loss": epoch.loss,
            f"{kind}_train_accuracy": epoch.accuracy,
            "learning_rate": epoch.learning_rate,
            SPEED: epoch.images_per_second,
            MEMORY: memory,
        }
        run.curve.put(epoch.number, values)
        accuracy = "" if epoch.accuracy is None else f", {kind} accuracy {epoch.accuracy:.1f}%"
        self._log.note(
            f"Task {task}/{trainer.task_count}, epoch {number}/{trainer.settings.train.epochs}: "
            f"loss {epoch.loss:.4g}{accuracy}, rate {epoch.learning_rate:.3g}, "
            f"{epoch.images_per_second:.1f} images/s" + (f", {memory:.0f} MiB" if memory else "")
        )
        for note in trainer.notes:
            if note not in run.notes:  # a resumed run may have it
                run.notes.append(note)
                self._log.note(note)

    def _end_task(self, trainer: Trainer) -> None:
        rows, run = trainer.results[-1].accuracies, self._run
        clean, robust = (
            mean_accuracy(rows[f"class_il/{kind}"], run.task_classes)
            for kind in ("clean", "robust")
        )
        self._log.note(
            f"Task {len(trainer.results)}/{trainer.task_count} ended: class-IL accuracy on "
            f"{run.split} {clean:.1f}% clean, {robust:.1f}% robust"
        )

    def diverge(self, divergence: Diverged) -> None:
        self._run.curve.cut(self._done)  # an earlier attempt may have got further
        self._log.note(f"The run diverged: {divergence}")

    def position(self) -> Position:
        """Where the run stands. Another thread may ask."""
        if (trainer := self._trainer) is None:
            return Position(node=self._node)
        (task, epoch), epochs = self._place, trainer.settings.train.epochs
        return Position(
            node=self._node,
            stage="evaluating" if trainer.epoch == epochs else "training",
            task=task,
            tasks=trainer.task_count,
            epoch=epoch,
            epochs=epochs,
            step=trainer.steps_done,
            steps=trainer.steps,
            loss=self._loss,
            expected_seconds=self._pace.run_seconds() if self._pace else None,
        )
