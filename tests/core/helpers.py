"""Small runs for the core's tests, and ways to compare them."""

import io
from dataclasses import asdict
from functools import cache
from statistics import fmean
from unittest import mock

import torch

from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core.data.benchmark import load_benchmark
from arcl_tune.core.evaluation import accuracies
from arcl_tune.core.trainer import Trainer
from arcl_tune.metrics import summarise

CPU = torch.device("cpu")
TINY = {"data.train_per_class": 20, "data.eval_per_class": 5, "train.epochs": 2}
TWO_TASKS = TINY | {"data.tasks": 2, "data.train_per_class": 10, "threat.train_steps": 2}
TINY_RESNET = {
    "backbone.name": "resnet18",
    "data.tasks": 2,
    "data.train_per_class": 2,
    "data.eval_per_class": 1,
    "train.epochs": 1,
    "train.batch_size": 4,
    "train.lr": 0.01,
    "threat.train_steps": 1,
}

_benchmark = cache(load_benchmark)


def start(values, seed=0, device=CPU):
    settings = to_settings(resolve("quick", {"train.precision": "float32"} | values))
    return Trainer(settings, _benchmark(settings.data, "val"), seed, device)


def finish(trainer):
    while not trainer.finished:
        trainer.train_epoch()
    return trainer


def trained(values, seed=0, device=CPU):
    return finish(start(values, seed, device))


def evaluation_steps(steps):
    """Shorten the PGD-20 after each task, which takes most of a small run's time.

    The weights, the buffer and the clean accuracies stay as they are. Use it as a context manager
    or as a decorator. Two steps are enough for a test that only compares two runs.
    """
    return mock.patch("arcl_tune.core.evaluation.EVALUATION_STEPS", steps)


def fitted(values, seed=0, device=CPU):
    """A finished run for tests that read none of its recorded robust accuracies."""
    with evaluation_steps(0):
        return trained(values, seed, device)


def restored(values, trainer, device=CPU):
    """A new run, carried to where `trainer` stands through a checkpoint file."""
    checkpoint = io.BytesIO()
    torch.save(trainer.state_dict(), checkpoint)
    checkpoint.seek(0)
    resumed = start(values, device=device)
    resumed.load_state_dict(torch.load(checkpoint, CPU, weights_only=True))
    return resumed


def in_task(values, number):
    """A run one epoch into a task, which counts from 1, and a batch of that task."""
    trainer = start(values)
    with evaluation_steps(0):
        while len(trainer.results) < number - 1 or not trainer.epoch:
            trainer.train_epoch()
    run = trainer.learner.run
    return trainer, run.images.batch(run.task_rows[::3])


def class_il(trainer):
    results = trainer.results
    matrices = {f"val/{n}": [r.accuracies[n] for r in results] for n in results[0].accuracies}
    metrics = summarise(matrices, "val")
    return {name.split("/")[2]: value for name, value in metrics.items() if "class_il" in name}


def clean_scores(trainer):
    return {name: value for name, value in class_il(trainer).items() if name.startswith("clean")}


def robust_faa(trainer):
    """The final class-IL accuracy under PGD-20, evaluated now."""
    tasks = [task.current for task in trainer.tasks]
    return fmean(accuracies(trainer.evaluate(), trainer.scored, tasks)["class_il/robust"])


def same_weights(first, second):
    ours, theirs = first.network.state_dict(), second.network.state_dict()
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def same_run(first, second):
    results = [[asdict(result) for result in run.results] for run in (first, second)]
    return same_weights(first, second) and results[0] == results[1]


def wave(shape, a, b, offset=0.0, scale=2.0):
    n = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (offset + scale * torch.sin(a * n + b * n * n)).reshape(shape)
