"""A study's time, memory and disk, predicted from a few real steps of each kind of run."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import joblib
import numpy as np
import torch

from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.spec import StudySpec
from arcl_tune.core import hardware
from arcl_tune.study.plan.timing import Workload, time_runs
from arcl_tune.study.ray.placement import place
from arcl_tune.study.search.halving import rungs
from arcl_tune.study.search.proposals import propose, results_awaited
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.setup.inputs import Inputs
from arcl_tune.study.setup.precision import auto_precision
from arcl_tune.study.store.identity import DATA, digests_of, fingerprint
from arcl_tune.study.store.snapshot import Snapshot

_POINTS_SAMPLED = 24
# As measured on the machine of docs/performance.md.
_START_AND_REPORT_SECONDS = 45
_COMMAND_AND_RAY_BYTES = 1.2e9
_GP_SAMPLER_BYTES = 0.5e9  # it loads torch into the driver
_RAY_BYTES_PER_WORKER = 0.25e9
_RECORDS_BYTES_PER_RUN = 60e3  # with its share of MLflow's store
_STORE_AND_REPORT_BYTES = 5e6


@dataclass(frozen=True)
class Plan:
    """The predicted cost of a study, as `arcl_tune.plan` returns it.

    Total times and disk space cover only the runs that are left to train.

    Attributes:
        trials: The number of trials, which for a sweep is its number of cells.
        runs: The number of distinct runs, if no trial is stopped early.
        runs_left: The expected number of runs to train, after early stopping and after what a
            stored study has done. A partly trained run counts as a fraction.
        device: The kind and the name of the device that was timed.
        precision: The precision that the runs train in, with "auto" resolved.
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
    device: str
    precision: str
    slots: int
    run_seconds: float
    device_hours: float
    wall_seconds: float
    memory_bytes: float
    run_memory_bytes: float
    run_gpu_bytes: float
    disk_bytes: float


def make_plan(spec: StudySpec, inputs: Inputs, stored: Snapshot | None, slots: int | None) -> Plan:
    """Time the study's typical runs on this machine, and scale the measurements to the study."""
    cards = torch.cuda.device_count()
    request, slots_here = place(spec.resources, [{"CPU": joblib.cpu_count(), "GPU": cards}])
    device = torch.device("cuda" if request["GPU"] else "cpu")
    precision = (stored and stored.study.auto_precision) or auto_precision(
        spec, lambda: hardware.has_fast_bfloat16(device)
    )
    typical = _typical_runs(spec, inputs, precision)
    trials = int(min(max(spec.trials, len(stored.trials) if stored else 0), spec.point_count))
    points = trials if spec.kind == "search" else len(typical)
    runs = points * len(spec.seeds)
    slots = min(runs, slots or slots_here)

    neighbours = min(slots, math.ceil(slots_here / cards) if request["GPU"] else slots_here)
    timings = time_runs(list(typical.values()), device, max(1, int(request["CPU"])), neighbours)
    seconds, kept_bytes = [], []
    for (values, data), timing in zip(typical.values(), timings, strict=True):
        seconds.append(timing.costs.run_seconds(to_settings(values), data))
        copies = values["data.tasks"] if values.get("record.task_weights") else 1
        kept_bytes.append(copies * timing.costs.final_bytes + _RECORDS_BYTES_PER_RUN)
    shares = _shares_left(spec, list(typical), points, stored)
    left = round(sum(shares), 6)
    run_seconds = float(np.average(seconds, weights=shares if left else None))
    turns = max(math.ceil(left / slots), _longest_chain(spec, points, slots) * left / runs)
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
    return Plan(
        trials=trials,
        runs=runs,
        runs_left=left,
        device=hardware.describe(device),
        precision=" and ".join(sorted({v["train.precision"] for v, _ in typical.values()})),
        slots=slots,
        run_seconds=run_seconds,
        device_hours=left * run_seconds * (request["GPU"] or request["CPU"]) / 3600,
        wall_seconds=wall_seconds if left else 0.0,
        memory_bytes=min(slots, slots_here) * run_bytes + shared_bytes,
        run_memory_bytes=run_bytes + data_bytes,
        run_gpu_bytes=max(t.gpu_bytes for t in timings) + data_bytes if request["GPU"] else 0,
        disk_bytes=disk_bytes if left else 0.0,
    )


def _typical_runs(spec: StudySpec, inputs: Inputs, precision: str) -> dict[str, Workload]:
    """By fingerprint: each distinct cell of a sweep, or the first points of a random search."""
    runs = {}
    for values in _random_points(spec) if spec.kind == "search" else spec.branch_settings():
        digests = digests_of(values, inputs.digests)
        settled = {"train.precision": precision} if values["train.precision"] == "auto" else {}
        runs[fingerprint(values, digests)] = (values | settled, inputs.benchmarks[digests[DATA]])
    return runs


def _random_points(spec: StudySpec) -> Iterator[Values]:
    points: list[TrialScores] = []
    for _ in range(int(min(spec.trials, spec.point_count, _POINTS_SAMPLED))):
        points.append(TrialScores(propose(spec, points, known=0), [], np.empty(0)))
        yield spec.resolve(points[-1].params)


def _shares_left(
    spec: StudySpec, fingerprints: list[str], points: int, stored: Snapshot | None
) -> list[float]:
    """How many runs are left to train of each typical kind."""
    done: dict[str, float] = defaultdict(float)
    for trial, run in stored.distinct_runs if stored else ():
        done[trial.fingerprint] += 1 if run.is_settled else run.progress
    seeds = len(spec.seeds)
    if spec.kind != "search":
        return [seeds - done[each] for each in fingerprints]
    begun = stored.trials if stored else []
    left = sum(seeds - done[t.record.fingerprint] for t in begun if t.status != "pruned")
    left += sum(_expected_seeds(spec, number) for number in range(len(begun), points))
    return [left / len(fingerprints)] * len(fingerprints)


def _expected_seeds(spec: StudySpec, number: int) -> float:
    """How many seeds this trial is expected to train, if trials come in no order of merit.

    With several objectives hardly any trial is behind another, so none is taken to be pruned.
    """
    if len(spec.objectives) > 1:
        return len(spec.seeds)
    counts, rivals = rungs(spec), number + 1
    expected = float(counts[0])
    for done, goal in pairwise(counts):
        assert spec.stopping
        rivals = math.ceil(rivals / spec.stopping.factor)
        expected += (goal - done) * rivals / (number + 1)
    return expected


def _longest_chain(spec: StudySpec, trials: int, slots: int) -> int:
    """How many runs must follow one another, because proposals wait for results."""
    ends = [0]
    for number in range(trials if spec.kind == "search" else 0):
        ends.append(ends[results_awaited(spec, number, slots)] + len(rungs(spec)))
    return ends[-1]
