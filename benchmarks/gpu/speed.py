"""Runs per hour against the plain loop, alone and packed, and where a step's time goes."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from threading import Barrier
from typing import Any

import torch
from torch import nn
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from arcl_tune.config.keys import Values
from arcl_tune.core.trainer import Trainer
from benchmarks import loops
from benchmarks.gpu.bench import AS_A_PLUG_IN, CLASSES, Bench, Failure, Table, in_processes

STEPS_IN_A_RUN = 5 * 50 * 313  # tasks, epochs and batches of Split CIFAR-10
FROM_CAPTURE, IN_ALL = 3, 5  # the targets, in multiples of the plain loop's runs per hour
PLAIN, EAGER, CAPTURED, GUARDED = "plain", "eager", "captured", "captured, with AFLC and RAER"
OWN = "captured, as a plug-in backbone"
LOOPS: dict[str, Values | None] = {
    PLAIN: None,
    EAGER: {"train.capture": False},
    CAPTURED: {},
    OWN: AS_A_PLUG_IN,
    GUARDED: {"aflc.enabled": True, "raer.enabled": True},
}
PACKS = [(PLAIN, 1), (CAPTURED, 1), (CAPTURED, 2), (CAPTURED, 4), (GUARDED, 1)]
PACKS += [(OWN, 1), (EAGER, 1), (EAGER, 4), (PLAIN, 4)]
_PACKS_IN_MINIATURE, _SECONDS, _KERNELS_SHOWN = 3, 5, 8


def run(bench: Bench) -> bool:
    Table.say(
        "\nER+AT on ResNet-18, with 32 new and 32 replayed images a step. The plain loop "
        f"is in float32, with torch's defaults. A run has {STEPS_IN_A_RUN:,} steps, and its "
        "evaluation is not counted."
    )
    table = Table("loop", "runs at once", "ms a step", "runs per hour", "against plain, alone")
    rates: dict[tuple[str, int], float] = {}
    for kind, runs in PACKS[:_PACKS_IN_MINIATURE] if bench.miniature else PACKS:
        if isinstance(rate := throughput(bench, LOOPS[kind], runs), Failure):
            table.add([kind, runs], rate)
            continue
        rates[kind, runs] = rate
        gain = f"{rate / rates[PLAIN, 1]:.2f}×" if (PLAIN, 1) in rates else ""
        hourly = 3600 * rate / STEPS_IN_A_RUN
        table.add([kind, runs], [f"{1000 * runs / rate:.1f}", f"{hourly:.2f}", gain])
    if {(PLAIN, 1), (CAPTURED, 1)} <= rates.keys():
        best = max(rate for (kind, _), rate in rates.items() if kind == CAPTURED)
        targets = Table("target", "wanted", "measured", "verdict")
        wanted = [("captured, alone", FROM_CAPTURE, rates[CAPTURED, 1]), ("in all", IN_ALL, best)]
        for name, target, rate in wanted:
            times = rate / rates[PLAIN, 1]
            verdict = "met" if times >= target else "missed"
            targets.add([name], [f"{target}×", f"{times:.2f}×", verdict])
    return show_profile(bench) and table.passed


def throughput(bench: Bench, values: Values | None, runs: int) -> float | Failure:
    """The summed steps per second of processes that share the card. None is the plain loop."""
    with bench.processes.Manager() as manager:
        job = partial(_steps_per_second, bench, values, manager.Barrier(runs))
        rates = []
        for _, rate in in_processes(bench, dict.fromkeys(range(runs), job), runs):
            if isinstance(rate, Failure):
                return rate  # the others would wait for it
            rates.append(rate)
    return sum(rates)


def _steps_per_second(bench: Bench, values: Values | None, everyone: Barrier) -> float:
    work = _plain_step(bench) if values is None else partial(_epoch, _trainer(bench, values))
    _work_for(0 if bench.miniature else 1, work, bench.device)
    everyone.wait()
    return _work_for(0 if bench.miniature else _SECONDS, work, bench.device)


def _work_for(seconds: float, work: Callable[[], int], device: torch.device) -> float:
    """Repeat work that returns its number of steps. Returns the steps per second."""
    began, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - began < seconds:
        steps += work()
    _synchronise(device)
    return steps / (time.perf_counter() - began)


def _plain_step(bench: Bench) -> Callable[[], int]:
    tiny = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, CLASSES))
    size = loops.StepOptions(bench.device, batch=32, attack_steps=10)
    loop = loops.PlainLoop(size, tiny if bench.miniature else None)

    def step() -> int:
        loop()
        return 1

    return step


def _trainer(bench: Bench, values: Values, steps: int = 100) -> Trainer:
    """A run that stays in its first task, whose epochs have this many steps."""
    return bench.trainer({"train.epochs": 10_000} | values, 4 if bench.miniature else 16 * steps)


def _epoch(trainer: Trainer) -> int:
    """Train a whole epoch, so that its checks are timed too."""
    trainer.train_epoch()
    if trainer.notes:
        raise Failure(trainer.notes[0])
    return trainer.steps


def _synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def show_profile(bench: Bench) -> bool:
    Table.say(
        "\nThe phases of a step with AFLC and RAER, each begun on an idle card. The host's time "
        "to queue a phase is the least that it can take."
    )
    phases = Table("loop", "phase", "ms to queue", "ms until done")
    kinds = {EAGER: {"train.capture": False}, CAPTURED: {}}
    jobs = {
        kind: partial(_phases, bench, own | (LOOPS[GUARDED] or {})) for kind, own in kinds.items()
    }
    for kind, rows in in_processes(bench, jobs):
        for row in [rows] if isinstance(rows, Failure) else rows:
            phases.add([kind], row)
    Table.say("\nThe kernels of an eager ER+AT step. A graph launches the same ones.")
    kernels = Table("kernel", "calls", "ms", "share")
    ((_, rows),) = in_processes(bench, {"kernels": partial(_kernels, bench)})
    for row in [rows] if isinstance(rows, Failure) else rows:
        kernels.add([], row)
    return phases.passed and kernels.passed


def _phases(bench: Bench, values: Values) -> list[list[str]]:
    """The time of a step's phases. A phase does not count the time of those within it."""
    trainer = _trainer(bench, values)
    _epoch(trainer)
    queued: Counter[str] = Counter()
    done: Counter[str] = Counter()
    under_way, since = [], time.perf_counter_ns()

    def book() -> None:
        nonlocal since
        sent = time.perf_counter_ns()
        _synchronise(bench.device)
        for phase in under_way[-1:]:
            queued[phase] += sent - since
            done[phase] += time.perf_counter_ns() - since
        since = time.perf_counter_ns()

    def time_as(phase: str, owner: object, name: str) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any, **options: Any) -> Any:
            book()
            under_way.append(phase)
            result = function(*arguments, **options)
            book()
            under_way.pop()
            return result

        setattr(owner, name, timed)

    time_as("batches and augmentation", trainer.learner.run.images, "batch")
    time_as("attack", trainer.robust_loss, "attack")
    time_as("forward pass and loss", trainer.learner, "step")
    time_as("backward pass and optimiser", trainer, "step")
    time_as("buffer", trainer.learner, "remember")
    steps = _epoch(trainer)
    return [
        [phase, *(f"{total[phase] / steps / 1e6:.2f}" for total in (queued, done))]
        for phase, _ in done.most_common()
    ]


def _kernels(bench: Bench) -> list[list[str]]:
    """The kernels that take longest, and then all together. On a CPU, operators stand in."""
    trainer = _trainer(bench, {"train.capture": False}, steps=10)
    _epoch(trainer)
    on_gpu = bench.device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as trace:
        steps = _epoch(trainer)
    kind = DeviceType.CUDA if on_gpu else DeviceType.CPU
    times = [
        (each.self_device_time_total if on_gpu else each.self_cpu_time_total, each.count, each.key)
        for each in trace.key_averages()
        if each.device_type == kind
    ]
    if not (total := sum(spent for spent, _, _ in times)):
        return [["This machine does not let torch's profiler see the card."]]
    shown = [(spent, calls, f"`{name[:70]}`") for spent, calls, name in sorted(times, reverse=True)]
    shown[_KERNELS_SHOWN:] = [(total, sum(calls for _, calls, _ in times), "all")]
    return [
        [name, f"{calls / steps:.0f}", f"{spent / steps / 1000:.2f}", f"{spent / total:.0%}"]
        for spent, calls, name in shown
    ]
