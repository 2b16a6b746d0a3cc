"""What a run will cost, from a few real steps on a miniature of its data."""

import io
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from arcl_tune.config.settings import Settings
from arcl_tune.config.threats import EVALUATION_STEPS
from arcl_tune.config.training import TrainSettings
from arcl_tune.core import hardware
from arcl_tune.core.attacks.pgd import Pgd
from arcl_tune.core.data.arrays import ImageSet
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import evaluation_batch_size
from arcl_tune.core.methods import method_class
from arcl_tune.core.task import Task, task_sequence
from arcl_tune.core.trainer import TaskResult, Trainer

_BATCHES_PER_TASK = {"cpu": 2, "cuda": 16}  # a GPU needs a queue to be kept busy
_MOST_SCORED = 512
_LEAST_SECONDS = {"cpu": (0.1, 0.3), "cuda": (0.5, 1.5)}  # to warm up, and to time
_STEPS_SURVIVED = EVALUATION_STEPS * 0.6  # by the average image, which only training could tell


@dataclass(frozen=True)
class StepProfile:
    """The measured time and size of the parts of a run."""

    step_seconds: list[float]  # in the first task, and in a later one if there is one
    upkeep_seconds: float  # per training example: what methods do as a task begins and ends
    attack_seconds: float  # per image and step of the evaluation
    checkpoint_bytes: int
    final_bytes: int

    def run_seconds(self, settings: Settings, benchmark: Benchmark, skipped: int = 0) -> float:
        """The predicted time of a run on this benchmark, without its first `skipped` tasks."""
        learner, train = method_class(settings, "learner"), settings.train
        tasks = task_sequence(benchmark.classes, settings.data.tasks)
        per_class, scored = (
            len(part.labels) / benchmark.classes for part in (benchmark.train, benchmark.scored)
        )
        seconds = self.upkeep_seconds * len(benchmark.train.labels) * (1 - skipped / len(tasks))
        for task in learner.schedule(tasks)[skipped:]:
            new, past = (round(per_class * count) for count in (len(task.current), task.past))
            steps = steps_in(learner.epoch_size(new, past, settings.buffer.size), train)
            seconds += train.epochs * steps * self.step_seconds[-1 if task.past else 0]
            scenarios = 1 if task == tasks[0] else 2
            seconds += scenarios * task.seen * scored * _STEPS_SURVIVED * self.attack_seconds
        return seconds


def steps_in(examples: int, train: TrainSettings) -> float:
    """The whole steps that an epoch is worth. A partial batch still replays a whole one."""
    whole, rest = divmod(examples, train.batch_size)
    if not rest or (train.drop_last and whole):
        return whole
    return whole + (1 + rest / train.batch_size) / 2


def miniature(benchmark: Benchmark, settings: Settings, device: torch.device) -> Benchmark:
    """A benchmark cut down to a few batches for each task."""
    tasks = task_sequence(benchmark.classes, settings.data.tasks)
    width = min(len(task.current) for task in tasks)
    examples = _BATCHES_PER_TASK[device.type] * settings.train.batch_size

    def first_of_each_class(part: ImageSet, count: int) -> ImageSet:
        by_class = (np.flatnonzero(part.labels == c)[:count] for c in range(benchmark.classes))
        return part.take(np.concatenate(list(by_class)))

    per_task = min(_MOST_SCORED, len(benchmark.scored.labels) // len(tasks))
    return replace(
        benchmark,
        train=first_of_each_class(benchmark.train, math.ceil(examples / width)),
        scored=benchmark.scored.take(np.arange(per_task)),
    )


class StepProfiler(Trainer):
    """A trainer that times its steps, its upkeep and its evaluation."""

    def costs(self) -> StepProfile:
        steps, upkeep, examples = [], 0.0, 0
        with hardware.true_float32():
            for task in self._schedule[:2]:
                step, between = self._time_task(task)
                steps.append(step)
                upkeep, examples = upkeep + between, examples + len(self._run.task_rows)
            attack = self._time_attack()
        sizes = (_bytes_of(state) for state in (self.state_dict(), self.final_state()))
        return StepProfile(steps, upkeep / examples, attack, *sizes)

    def _time_task(self, task: Task) -> tuple[float, float]:
        self._run.task = task
        warm_up, timed = _LEAST_SECONDS[self._device.type]
        if not self.results:  # so that what torch loads on first use is not counted
            self.methods.call("begin_network")
        upkeep = self._seconds(lambda: self._begin_task(task))
        if not self.results or self._device.type == "cuda":
            self._seconds(self._train_batches, warm_up)
        epoch = self._seconds(self._train_batches, timed)
        step = epoch / steps_in(len(self.learner.examples()[0]), self.settings.train)
        upkeep += self._seconds(lambda: self.methods.call("end_task"))
        self._contract.check()
        self.results.append(TaskResult({}, 0, [], [], []))
        return step, upkeep

    def _time_attack(self) -> float:
        rows = np.arange(len(self.scored.host_labels))[: evaluation_batch_size(self.scored)]
        images = self.scored.batch(rows).images
        pgd, labels = Pgd(0, 0, steps=1), images.new_zeros(len(rows), dtype=torch.long)
        with self.eval_classifier() as classifier:

            def attack() -> None:
                for objective in classifier.objectives:
                    pgd(classifier.scores, images, images, objective(labels))

            attack()
            warm_up, _ = _LEAST_SECONDS[self._device.type]
            return self._seconds(attack, warm_up) / len(rows)

    def _seconds(self, work: Callable[[], object], at_least: float = 0) -> float:
        start, repeats = time.perf_counter(), 0
        while not repeats or time.perf_counter() - start < at_least:
            work()
            repeats += 1
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return (time.perf_counter() - start) / repeats


def _bytes_of(state: dict[str, Any]) -> int:
    file = io.BytesIO()
    torch.save(state, file)
    return file.tell()
