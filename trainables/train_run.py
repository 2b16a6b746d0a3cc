"""Train one run. torch is imported on the worker, so that the driver starts without it."""

from pathlib import Path
from typing import Any

import ray
from ray import tune

from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.local_ray import return_to_callers_folders
from arcl_tune.study.records import RunRecord


def train_run(
    config: dict[str, int], study_path: Path, benchmark: Benchmark, versions: dict[str, str]
) -> dict[str, Any]:
    import torch

    from arcl_tune.study.runner import Runner

    return_to_callers_folders()
    folder = StudyFolder(study_path)
    runner = Runner(folder, folder.read_trial(config["trial"]), config["seed"])
    device = torch.device(assigned_device())
    run = runner.execute(benchmark, device, versions, lambda run: tune.report(_summary(run)))
    return _summary(run)


def can_use_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def has_fast_bfloat16() -> bool:
    import torch

    from arcl_tune.core import hardware

    return hardware.has_fast_bfloat16(torch.device(assigned_device()))


def assigned_device() -> str:
    """A worker that was given no GPU still sees every card, so torch cannot be asked."""
    return "cuda" if ray.get_gpu_ids() else "cpu"


def _summary(run: RunRecord) -> dict[str, Any]:
    return {"tasks_done": len(run.tasks), "status": run.status, **run.metrics}
