"""What the parts share: their options, small runs, processes with a deadline, and tables."""

import multiprocessing
import pickle
import platform
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.config.settings import Settings
from arcl_tune.core import hardware
from arcl_tune.core.data.arrays import ImageSet, numbered_classes
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.trainer import Trainer

CLASSES = 10
AS_A_PLUG_IN: Values = {"backbone.name": "benchmarks.plugin_backbones:resnet18"}
_MINIATURE = {"backbone.name": "small_cnn", "train.batch_size": 4, "threat.train_steps": 1}

Job = Callable[[], Any]


class Failure(Exception):
    """A job's error, or a check that it did not pass."""


@dataclass(frozen=True)
class Bench:
    """The command's options, and the time by which the present part must end."""

    device: torch.device
    miniature: bool
    at_once: int
    cifar: Path | None
    per_class: int | None
    seed: int
    deadline: float  # as `time.time` counts

    @property
    def processes(self) -> Any:
        """CUDA needs new processes. A CPU's are forked, which saves their imports."""
        return multiprocessing.get_context("spawn" if self.device.type == "cuda" else "fork")

    @property
    def precision(self) -> str:
        return "bfloat16" if hardware.has_fast_bfloat16(self.device) else "float32"

    def settings(self, values: Values) -> Settings:
        """The published CIFAR-10 protocol with these values."""
        given = (
            {"train.precision": self.precision} | (_MINIATURE if self.miniature else {}) | values
        )
        return to_settings(resolve("cifar10", given))

    def trainer(self, values: Values, per_class: int) -> Trainer:
        """A run on made-up images: noise around one colour for each class."""
        generator, side = np.random.default_rng(0), 8 if self.miniature else 32
        colours = generator.integers(128, size=(CLASSES, 1, 1, 3), dtype=np.uint8)

        def images(count: int) -> ImageSet:
            labels = np.arange(CLASSES).repeat(count)
            noise = generator.integers(128, size=(len(labels), side, side, 3), dtype=np.uint8)
            return ImageSet(colours[labels] + noise, labels)

        settings = self.settings({"train.lr": 0.01} | values)
        names, tasks = numbered_classes(CLASSES), settings.data.tasks
        data = Benchmark(images(per_class), images(1 if self.miniature else 4), names, tasks)
        return Trainer(settings, data, 0, self.device)

    def short_run(self, values: Values) -> Trainer:
        """A run of two tasks and two epochs each. An epoch ends with a partial batch."""
        size, per_class = (6, 2) if self.miniature else (64, 28)
        short = {"data.tasks": 2, "train.epochs": 2, "buffer.size": size}
        return self.trainer(short | values, per_class)


def finish(trainer: Trainer) -> Trainer:
    while not trainer.finished:
        trainer.train_epoch()
    return trainer


def gap(first: Trainer, second: Trainer) -> str | None:
    """How two finished runs differ, or None if their weights and results are exactly the same."""
    pairs = zip(*(run.network.state_dict().values() for run in (first, second)), strict=True)
    if largest := max(float((one - other).abs().max()) for one, other in pairs):
        return f"weights differ by {largest:.1g}"
    return None if first.results == second.results else "results differ"


def describe(bench: Bench) -> str:
    """The card and the versions, as a line. A device that cannot train is a `Failure`."""
    if fault := hardware.device_fault(device := bench.device):
        raise Failure(fault)
    parts = [hardware.describe(device), f"Python {platform.python_version()}"]
    parts += [f"torch {torch.__version__}", f"torchvision {torchvision.__version__}"]
    if device.type == "cuda":
        parts += [f"CUDA {torch.version.cuda}", f"cuDNN {torch.backends.cudnn.version()}"]
        parts += [f"host {hardware.describe(torch.device('cpu'))}"]
    caveat = " These runs are miniatures, so their figures mean nothing." if bench.miniature else ""
    return f"{', '.join(parts)}. Training is in {bench.precision}.{caveat}"


def in_processes(
    bench: Bench, jobs: Mapping[Any, Job], at_once: int = 1
) -> Iterator[tuple[Any, Any]]:
    """Each job's name with its result or its `Failure`, as they end.

    Every job has a process of its own, since some errors of CUDA spoil all later work in one.
    """
    waiting = list(jobs)
    running: dict[Any, tuple[Any, BaseProcess]] = {}  # by the end of its pipe
    try:
        while (waiting or running) and (left := bench.deadline - time.time()) > 0:
            while waiting and len(running) < at_once:
                name, (receiver, sender) = waiting.pop(0), multiprocessing.Pipe(duplex=False)
                arguments = (bench.device, pickle.dumps(jobs[name]), sender)  # as `spawn` would
                process = bench.processes.Process(target=_work, args=arguments, daemon=True)
                process.start()
                sender.close()
                running[receiver] = name, process
            ended: list[Any] = wait(list(running), left)
            for receiver in ended:
                name, process = running.pop(receiver)
                try:
                    result = receiver.recv()
                except EOFError:
                    result = Failure("its process died")
                process.kill()
                process.join()
                yield name, result
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
    for name in (*(name for name, _ in running.values()), *waiting):
        yield name, Failure("it did not end in time; run this part alone, or raise --minutes")


def _work(device: torch.device, job: bytes, sender: Connection) -> None:
    torch.set_num_threads(1)
    try:
        if device.type == "cuda" and device.index:
            torch.cuda.set_device(device)
        result = pickle.loads(job)()
    except Failure as failure:
        result = failure
    except Exception as error:
        traceback.print_exc()
        result = Failure(f"{type(error).__name__}: {str(error).strip()}".split("\n")[0])
    sender.send(result)


class Table:
    """A Markdown table that is printed a row at a time, and knows whether every row has passed."""

    def __init__(self, *columns: str) -> None:
        self._width, self.passed = len(columns), True
        self.say("")
        self._show(columns)
        self._show(["---"] * len(columns))

    @staticmethod
    def say(text: str) -> None:
        print(text, flush=True)

    def add(self, label: Sequence[object], cells: Sequence[object] | Failure) -> None:
        """Print a row. A `Failure` may stand for one of its cells, or for all."""
        row = [*label, *([cells] if isinstance(cells, Failure) else cells)]
        self.passed &= not any(isinstance(cell, Failure) for cell in row)
        self._show([f"**FAILED**: {cell}" if isinstance(cell, Failure) else cell for cell in row])

    def _show(self, cells: Sequence[object]) -> None:
        texts = [str(cell).replace("|", r"\|") for cell in cells]
        self.say(f"| {' | '.join(texts + [''] * (self._width - len(texts)))} |")
