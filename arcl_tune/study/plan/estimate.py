"""A study's time, memory and disk, predicted from a few real steps of each kind of run."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import torch

from arcl_tune.config.keys import to_settings
from arcl_tune.config.tasks import task_count
from arcl_tune.core import hardware
from arcl_tune.errors import InputError
from arcl_tune.study.plan.backlog import backlogs
from arcl_tune.study.plan.forecast import Forecast
from arcl_tune.study.plan.pool import core_count
from arcl_tune.study.plan.timing import call_with_threads, time_runs
from arcl_tune.study.ray.placement import place
from arcl_tune.study.runs.first_task import expected_takers
from arcl_tune.study.setup.code_changes import changed_runs
from arcl_tune.study.setup.inputs import Inputs
from arcl_tune.study.setup.precision import PRECISION, with_auto_precision, with_precision
from arcl_tune.study.setup.sharing import Donors
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA, digests_of
from arcl_tune.study.store.records import StudyRecord

# As measured on the machine of docs/performance.md.
_START_AND_REPORT_SECONDS = 25
_COMMAND_AND_RAY_BYTES = 1.2e9
_GP_SAMPLER_BYTES = 0.5e9  # it loads torch into the driver
_RAY_BYTES_PER_WORKER = 0.25e9
_RECORDS_BYTES_PER_RUN = 60e3  # with its share of MLflow's store
_RECORDS_BYTES_PER_EPOCH = 1.7e3  # its curves there, and its line in the log
_STORE_AND_REPORT_BYTES = 5e6


@dataclass(frozen=True)
class Plan:
    """The predicted cost of a study, as `arcl_tune.plan` returns it.

    Total times and disk space cover only the runs that are left to train.

    Attributes:
        trials: The number of trials of all variants, which for a sweep is its number of cells.
        runs: The number of distinct runs, if no trial is stopped early.
        runs_left: The expected number of runs to train, after early stopping, after what a stored
            study has done, and without `shared_runs`. A partly trained run counts as a fraction.
        shared_runs: How many runs will be taken from each other study under the root. A search
            may find more, once it has trained runs and proposes trials from their results.
        changed_runs: How many stored runs have code that has changed and was not accepted with
            `keep_runs`. They count as trained, so `retrain` would add them to the cost.
        device: The kind and the name of the device that was timed.
        precision: The precision that the runs train in, with "auto" resolved.
        precision_reason: What was measured to resolve "auto", as a sentence, or None.
        slots: How many runs train at once.
        run_seconds: The mean time of one run.
        device_hours: The total hours of one GPU, or of one CPU core if no GPU is used.
        wall_seconds: The time from launch to end, with the start of Ray and the report if the
            file is a search or a sweep.
        memory_bytes: The peak resident memory of all the study's processes on this machine.
        run_memory_bytes: The peak resident memory of the largest run, with the data.
        run_gpu_bytes: The peak GPU memory of the largest run, with the data; 0 without a GPU.
        disk_bytes: The space for models, records, checkpoints, MLflow's store and the report.
    """

    trials: int
    runs: int
    runs_left: float
    shared_runs: dict[str, int]
    changed_runs: int
    device: str
    precision: str
    precision_reason: str | None
    slots: int
    run_seconds: float
    device_hours: float
    wall_seconds: float
    memory_bytes: float
    run_memory_bytes: float
    run_gpu_bytes: float
    disk_bytes: float


def make_plan(
    folder: StudyFolder, study: StudyRecord, inputs: Inputs, slots: int | None, pool: Executor
) -> Plan:
    """Time the study's typical runs on this machine, and scale the measurements to the study.

    `study` is the record that a launch would write.
    """
    spec, threads = study.spec, study.spec.resources.threads
    cards = _usable_cards() if spec.resources.gpus != 0 else 0
    request, slots_here = place(spec.resources, [{"CPU": core_count(), "GPU": cards}])
    device = torch.device("cuda" if request["GPU"] else "cpu")
    study = with_auto_precision(
        folder,
        study,
        lambda check: [pool.submit(call_with_threads, check, device, threads).result()],
        inputs.benchmarks,
    )
    stored, forecast = folder.snapshot(study), Forecast(Donors(folder, study))
    parts_of_work = backlogs(stored, forecast, slots or slots_here)
    runs = sum(backlog.runs for backlog in parts_of_work)
    slots = min(runs, slots or slots_here)
    typical, shares = [], []
    for values, share in (each for backlog in parts_of_work for each in backlog.left):
        data = inputs.benchmarks[digests_of(values, inputs.digests)[DATA]]
        typical.append((with_precision(values, study.auto_precision), data))
        shares.append(share)

    at_once = min(slots, math.ceil(slots_here / cards) if request["GPU"] else slots_here)
    timings = time_runs(typical, pool, device, threads, at_once)
    seconds, kept_bytes = [], []
    # Each seed has its own first task, and runs that start together all train theirs.
    kinds = [(values, share) for (values, _), share in zip(typical, shares, strict=True)]
    together = math.ceil(slots / len(parts_of_work))
    takers = expected_takers(kinds, trainers=max(len(spec.seeds), together))
    for (values, data), timing, taking in zip(typical, timings, takers, strict=True):
        whole, rest = (timing.costs.run_seconds(to_settings(values), data, n) for n in (0, 1))
        seconds.append(whole - taking * (whole - rest))
        tasks = task_count(values["data.tasks"])
        models = timing.costs.final_bytes * (tasks if values.get("record.task_weights") else 1)
        curves = _RECORDS_BYTES_PER_EPOCH * tasks * values["train.epochs"]
        first_task = (1 - taking) * timing.costs.checkpoint_bytes if taking else 0
        kept_bytes.append(models + first_task + curves + _RECORDS_BYTES_PER_RUN)
    left = round(sum(shares), 6)
    run_seconds = float(np.average(seconds, weights=shares if left else None))
    turns = max(math.ceil(left / slots), *(backlog.longest_chain for backlog in parts_of_work))
    longest = max(each * min(1, share) for each, share in zip(seconds, shares, strict=True))
    on_ray = spec.kind != "train"
    wall_seconds = max(turns * run_seconds, longest) + (_START_AND_REPORT_SECONDS if on_ray else 0)

    parts = [part for data in inputs.benchmarks.values() for part in (data.train, data.scored)]
    data_bytes = sum(part.images.nbytes for part in parts)
    # The command, its child and Ray's object store each hold the data.
    shared_bytes = _COMMAND_AND_RAY_BYTES + 3 * data_bytes if on_ray else data_bytes
    if spec.kind == "search" and spec.sampler.name == "gp":
        shared_bytes += _GP_SAMPLER_BYTES
    run_bytes = max(t.host_bytes for t in timings) + (_RAY_BYTES_PER_WORKER if on_ray else 0)
    checkpoints = slots * max(timing.costs.checkpoint_bytes for timing in timings)
    disk_bytes = float(np.dot(shares, kept_bytes)) + checkpoints + _STORE_AND_REPORT_BYTES
    changed = changed_runs(folder, study) if stored.trials else []
    return Plan(
        trials=study.trial_count,
        runs=runs,
        runs_left=left,
        shared_runs=dict(forecast.by_study.most_common()),
        changed_runs=sum(not run.is_kept for run in changed),
        device=hardware.describe(device),
        precision=" and ".join(sorted({values[PRECISION] for values, _ in typical})),
        precision_reason=study.precision_evidence.summary if study.precision_evidence else None,
        slots=slots,
        run_seconds=run_seconds,
        device_hours=left * run_seconds * (request["GPU"] or request["CPU"]) / 3600,
        wall_seconds=wall_seconds if left else 0.0,
        memory_bytes=min(slots, slots_here) * run_bytes + shared_bytes,
        run_memory_bytes=run_bytes + data_bytes,
        run_gpu_bytes=max(t.gpu_bytes for t in timings) + data_bytes if request["GPU"] else 0,
        disk_bytes=disk_bytes if left else 0.0,
    )


def _usable_cards() -> int:
    """How many GPUs this machine has. One that torch cannot use is refused, as a study does."""
    if not hardware.has_gpu():
        return 0
    if fault := hardware.device_fault(torch.device("cuda")):
        raise InputError(f"{fault} To plan for the CPU, add --gpus 0.")
    return torch.cuda.device_count()
