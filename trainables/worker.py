"""What a study's Ray workers run: training a run, attacking a run, and timing a precision.

torch is imported inside the functions, so that the driver starts without it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from arcl_tune.study.ray import cores
from arcl_tune.study.ray.heartbeat import beating, heartbeat_file
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.provenance import package_versions
from arcl_tune.study.store.records import RunRecord

if TYPE_CHECKING:
    import torch


def execute_run(config: dict[str, Any], launch: Launch) -> dict[str, Any]:
    """The Tune trainable: train the run that `config` names, or attack it if the launch says so."""
    cores.unbind()
    folder, node = StudyFolder(launch.study_path), ray.get_runtime_context().get_node_id()
    if launch.address:  # so that the driver can tell a lost node from a crash
        tune.report({"node": node})
    with beating(heartbeat_file(folder.positions, tune.get_context().get_trial_id()), node):
        run = _execute(folder, config["trial"], config["seed"], launch)
    return _progress(run) | {"record": run.model_dump_json()}


def _execute(folder: StudyFolder, number: int, seed: int, launch: Launch) -> RunRecord:
    from arcl_tune.study.runs.attack import AttackRunner
    from arcl_tune.study.runs.train import TrainRunner

    launch.enter_callers_folders()
    trial = folder.read_trial(number)
    versions = launch.versions | package_versions()  # a node's may differ from the driver's
    context = (launch.benchmarks, _assigned_device(), versions)
    if launch.attack:
        return AttackRunner(folder, trial, seed, launch.attack).execute(*context)
    runner = TrainRunner(folder, trial, seed)
    return runner.execute(*context, lambda run: tune.report(_progress(run)), echo=False)


def on_own_device(launch: Launch, job: Callable[["torch.device"], Any]) -> Any:
    """Call a job with the device that a run would get here."""
    cores.unbind()
    launch.enter_callers_folders()
    return job(_assigned_device())


def _assigned_device() -> "torch.device":
    """The device that Ray gave this worker. A worker without a GPU still sees every card."""
    import torch

    return torch.device("cuda" if ray.get_gpu_ids() else "cpu")


def _progress(run: RunRecord) -> dict[str, Any]:
    return {"tasks_done": len(run.tasks), "status": run.status, **run.metrics}
