"""What Ray gave this worker. torch is imported here only, so that the driver starts without it."""

from typing import TYPE_CHECKING, Any

import ray

from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.provenance import package_versions
from arcl_tune.study.store.records import RunRecord

if TYPE_CHECKING:
    import torch


def assigned_device() -> "torch.device":
    """A worker that was given no GPU still sees every card, so torch cannot be asked."""
    import torch

    return torch.device("cuda" if ray.get_gpu_ids() else "cpu")


def can_use_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def has_fast_bfloat16() -> bool:
    from arcl_tune.core import hardware

    return hardware.has_fast_bfloat16(assigned_device())


def versions(launch: Launch) -> dict[str, str]:
    """A node's libraries may differ from the driver's."""
    return launch.versions | package_versions()


def progress_report(run: RunRecord) -> dict[str, Any]:
    return {"tasks_done": len(run.tasks), "status": run.status, **run.metrics}


def final_report(run: RunRecord) -> dict[str, Any]:
    return progress_report(run) | {"record": run.model_dump_json()}
