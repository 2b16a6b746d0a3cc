"""What a study's Ray workers run: training a run, attacking a run, and probes of the hardware.

torch is imported inside the functions, so that the driver starts without it.
"""

from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.provenance import package_versions
from arcl_tune.study.store.records import RunRecord

if TYPE_CHECKING:
    import torch


def execute_run(config: dict[str, int], launch: Launch) -> dict[str, Any]:
    """The Tune trainable: train the run that `config` names, or attack it if the launch says so."""
    from arcl_tune.study.runs.attack import AttackRunner
    from arcl_tune.study.runs.train import TrainRunner

    launch.enter_callers_folders()
    folder = StudyFolder(launch.study_path)
    trial, seed = folder.read_trial(config["trial"]), config["seed"]
    versions = launch.versions | package_versions()  # a node's may differ from the driver's
    context = (launch.benchmarks, _assigned_device(), versions)
    if launch.attack:
        run = AttackRunner(folder, trial, seed, launch.attack).execute(*context)
    else:
        runner = TrainRunner(folder, trial, seed)
        run = runner.execute(*context, lambda run: tune.report(_progress(run)), echo=False)
    return _progress(run) | {"record": run.model_dump_json()}


def can_use_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def has_fast_bfloat16() -> bool:
    from arcl_tune.core import hardware

    return hardware.has_fast_bfloat16(_assigned_device())


def _assigned_device() -> "torch.device":
    """The device that Ray gave this worker. A worker without a GPU still sees every card."""
    import torch

    return torch.device("cuda" if ray.get_gpu_ids() else "cpu")


def _progress(run: RunRecord) -> dict[str, Any]:
    return {"tasks_done": len(run.tasks), "status": run.status, **run.metrics}
