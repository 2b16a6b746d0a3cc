"""Time a few steps of each kind of run, in fresh processes side by side, as in a study."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TypeVar

import psutil
import torch

from arcl_tune.config.keys import Values, learner_with_plugins, to_settings
from arcl_tune.config.plugins import calling
from arcl_tune.core import hardware
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.profiler import StepProfile, StepProfiler, miniature
from arcl_tune.study.periodic import every
from arcl_tune.study.plan.pool import MOST_WORKERS

Workload = tuple[Values, Benchmark]
T = TypeVar("T")

_SAMPLE_SECONDS = 0.02
_FREE_OF_COST = ("train.epochs", "raer.rho", "data.class_order", "record.task_weights")


@dataclass(frozen=True)
class Timing:
    """The measured step times and peak memory of one kind of run."""

    costs: StepProfile
    host_bytes: int  # the process's peak
    gpu_bytes: int


def time_runs(
    runs: Sequence[Workload], pool: Executor, device: torch.device, threads: int, at_once: int
) -> list[Timing]:
    """Measure each run. Runs whose steps do the same work share one measurement."""
    kinds = {_kind(values): (values, data) for values, data in runs}
    at_once, in_turn = min(at_once, MOST_WORKERS), cycle(kinds)
    timings: dict[str, Timing] = {}
    for _ in range(math.ceil(len(kinds) / at_once)):
        futures = []
        for kind in islice(in_turn, at_once):
            values, data = kinds[kind]
            small = miniature(data, to_settings(values), device)
            futures.append((kind, pool.submit(_profile, values, small, device, threads)))
        timings |= {kind: future.result() for kind, future in futures}
    return [timings[_kind(values)] for values, _ in runs]


def call_with_threads(job: Callable[[torch.device], T], device: torch.device, threads: int) -> T:
    with hardware.cpu_threads(threads):
        return job(device)


def _kind(values: Values) -> str:
    """The settings that decide a step's work. A buffer only limits the replay batch."""
    shaping = {
        key: min(value, values["train.batch_size"]) if key == "buffer.size" else value
        for key, value in values.items()
        if key not in _FREE_OF_COST and not isinstance(value, float)
    }
    return str(shaping)


def _profile(values: Values, data: Benchmark, device: torch.device, threads: int) -> Timing:
    # Nothing may diverge, and the buffer must fill although the network learns nothing.
    stable = {"train.lr": 1e-9} | ({"raer.rho": 10**6} if values["raer.enabled"] else {})
    if "buffer.size" in values:
        soon_full = max(values["train.batch_size"], data.classes)
        stable["buffer.size"] = min(values["buffer.size"], soon_full)
    with (
        _sampling_memory() as sizes,
        hardware.cpu_threads(threads),
        calling(f"timing the learner {learner_with_plugins(values)}"),
    ):
        costs = StepProfiler(to_settings(values | stable), data, 0, device).costs()
    gpu_bytes = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0
    return Timing(costs, max(sizes), gpu_bytes)


@contextmanager
def _sampling_memory() -> Iterator[list[int]]:
    """Collect this process's resident sizes. The system's own peak would count the parent's too."""
    process = psutil.Process()
    sizes = [process.memory_info().rss]
    with every(_SAMPLE_SECONDS, lambda: sizes.append(process.memory_info().rss), "memory"):
        yield sizes
