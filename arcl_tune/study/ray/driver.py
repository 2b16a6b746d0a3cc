"""Run a study's remaining work as Ray Tune trials, one per run."""

import gc
import importlib
from functools import partial
from pathlib import Path

from ray import tune

from arcl_tune.errors import InputError
from arcl_tune.study.ray.autoscaler import find_autoscaler
from arcl_tune.study.ray.code_watch import CodeWatch
from arcl_tune.study.ray.device_jobs import on_each_device
from arcl_tune.study.ray.dispatcher import Dispatcher
from arcl_tune.study.ray.events import Listener
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.node_checks import NodeChecks
from arcl_tune.study.ray.node_pool import NodePool
from arcl_tune.study.ray.stalls import StallWatch
from arcl_tune.study.ray.tuning import RecordSearcher, run_tuner
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.search.work_queue import AttackQueue
from arcl_tune.study.setup.precision import PRECISION, settle_auto_precision
from arcl_tune.study.setup.sharing import take_finished_runs
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import plugins_of


def drive(launch: Launch, scratch: Path, tell: Listener) -> None:
    """Gather the nodes, then run the launch's work. Ray is up, and every node sees `scratch`."""
    folder = StudyFolder(launch.study_path)
    study, worker = folder.read_study(), importlib.import_module("trainables.worker")
    branches = study.spec.branch_settings()
    code = CodeWatch(study, branches, is_attack=bool(launch.attack))
    references = {name for values in branches for name in plugins_of(values).values()}
    pool = NodePool(
        (launch.attack and launch.attack.resources) or study.spec.resources,
        NodeChecks(launch, scratch, references),
        find_autoscaler() if launch.address else None,
        tell,
        is_cluster=bool(launch.address),
    )
    pool.gather()
    if not launch.attack:  # an attack computes in float32
        on_workers = partial(on_each_device, pool, worker.on_own_device, launch, scratch)
        settle_auto_precision(folder, on_workers, launch.benchmarks)
        if not study.auto_precision:  # the command could not know the precision
            take_finished_runs(folder)
        says_auto = any(values[PRECISION] == "auto" for values in branches)
        if says_auto and folder.read_study().auto_precision == "bfloat16":
            pool.require_bfloat16()
    queue = AttackQueue(folder, launch.attack) if launch.attack else TrialQueue(folder, pool.slots)
    dispatcher, stalls = Dispatcher(folder, queue, pool, tell), StallWatch(folder, queue, tell)
    # Through the object store, so each node holds one copy of the data.
    trainable = tune.with_parameters(worker.execute_run, launch=launch)
    while not queue.is_exhausted:
        if edited := code.edited():
            raise InputError(
                f"{', '.join(edited)} changed while the study was running, so no further run was "
                "started. The runs that were under way have ended with their former code. Run the "
                "same command again to carry on."
            )
        searcher = RecordSearcher(dispatcher, code, launch)
        # A new worker takes seconds to start, but a CUDA error would outlive its run.
        run_tuner(trainable, dispatcher, searcher, scratch, stalls, not pool.request["GPU"])
        gc.collect()
