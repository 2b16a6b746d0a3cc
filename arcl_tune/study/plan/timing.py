"""Time a few steps of each kind of run, in fresh processes side by side, as in a study."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import torch
from joblib.externals.loky import ProcessPoolExecutor

from arcl_tune.config.keys import Values, learner_with_plugins, to_settings
from arcl_tune.config.plugins import calling
from arcl_tune.core import hardware
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.profiler import StepProfile, StepProfiler, miniature

Workload = tuple[Values, Benchmark]

_MOST_AT_ONCE = 8
_FREE_OF_COST = ("train.epochs", "raer.rho", "data.class_order", "record.task_weights")


@dataclass(frozen=True)
class Timing:
    """The measured step times and peak memory of one kind of run."""

    costs: StepProfile
    host_bytes: int  # the process's peak
    gpu_bytes: int


def time_runs(
    runs: Sequence[Workload], device: torch.device, threads: int, at_once: int
) -> list[Timing]:
    """Measure each run. Runs whose steps do the same work share one measurement."""
    kinds = {_kind(values): (values, data) for values, data in runs}
    at_once = min(at_once, _MOST_AT_ONCE)
    turns = list(islice(cycle(kinds), math.ceil(len(kinds) / at_once) * at_once))
    with ProcessPoolExecutor(at_once) as pool:
        futures = {}
        for kind in turns:
            values, data = kinds[kind]
            small = miniature(data, to_settings(values), device)
            futures[kind] = pool.submit(_profile, values, small, device, threads)
        return [futures[_kind(values)].result() for values, _ in runs]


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
        hardware.cpu_threads(threads),
        calling(f"timing the learner {learner_with_plugins(values)}"),
    ):
        costs = StepProfiler(to_settings(values | stable), data, 0, device).costs()
    # getrusage would count the parent's memory too.
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    gpu_bytes = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0
    return Timing(costs, 1024 * int(peak), gpu_bytes)
