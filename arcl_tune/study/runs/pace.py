"""A run's whole time, predicted from the pace of its own steps. Nothing is computed for it."""

import time
from collections import deque
from contextlib import suppress
from statistics import median

from arcl_tune.config.keys import Values
from arcl_tune.core.profiler import StepProfile
from arcl_tune.core.trainer import EpochResult, Trainer
from arcl_tune.study.store.positions import passes_per_step

_EPOCHS_KEPT = 9
_FEWEST_STEPS, _FEWEST_SECONDS = 20, 15  # within the first epoch, either is enough


class Pace:
    """Follows a trainer's steps, and scales their time to the whole run."""

    def __init__(self, trainer: Trainer, values: Values) -> None:
        self._trainer = trainer
        self._by_epoch: deque[float] = deque(maxlen=_EPOCHS_KEPT)  # the seconds of a step
        self._first_seen: tuple[int, float] | None = None  # the steps done, and when
        self._step_seconds, self._steps_seen, self._steps_in_all = 0.0, 0, 0.0
        settings, learner = trainer.settings, trainer.learner
        with suppress(Exception):  # a plug-in's `epoch_size` must not cost it a run
            # A step has a second batch of exemplars, unless the epochs pass over them.
            replays = learner.settings.has_memory and not learner.epoch_size(0, 1, 1)
            images = settings.train.batch_size * (2 if replays else 1)
            in_steps = StepProfile([1], 0, 1 / images / passes_per_step(values), 0, 0)
            self._steps_in_all = in_steps.run_seconds(settings, trainer.benchmark)

    def end_epoch(self, epoch: EpochResult) -> None:
        self._by_epoch.append(self._trainer.settings.train.batch_size / epoch.images_per_second)
        self._step_seconds = median(self._by_epoch)

    def run_seconds(self) -> float | None:
        """The run's expected time, once it is known. It changes only as the run takes steps."""
        done, now = self._trainer.steps_done, time.monotonic()
        if not self._by_epoch and done > self._steps_seen:
            self._steps_seen, self._first_seen = done, self._first_seen or (done, now)
            steps, seconds = done - self._first_seen[0], now - self._first_seen[1]
            if steps >= _FEWEST_STEPS or seconds >= _FEWEST_SECONDS:
                self._step_seconds = seconds / steps
        return self._step_seconds * self._steps_in_all or None
