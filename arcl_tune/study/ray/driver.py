"""Run a study's remaining work as Ray Tune trials, one per run."""

import gc
import importlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune

from arcl_tune.errors import InputError
from arcl_tune.study.ray import cluster
from arcl_tune.study.ray.autoscaler import find_autoscaler
from arcl_tune.study.ray.code_watch import CodeWatch
from arcl_tune.study.ray.dispatcher import LOOK_SECONDS, Dispatcher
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
        on_each_device = partial(_on_each_device, pool, worker.on_own_device, launch)
        settle_auto_precision(folder, on_each_device, launch.benchmarks)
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


def _on_each_device(
    pool: NodePool, on_device: Callable[..., Any], launch: Launch, job: Any
) -> list[Any]:
    """Call a job with a run's resources on one worker of each kind of device in the pool."""
    remote = ray.remote(num_cpus=pool.request["CPU"], num_gpus=pool.request["GPU"], max_calls=1)
    task, launch = remote(on_device), replace(launch, benchmarks={})
    results: dict[str, Any] = {}
    started: dict[str, tuple[Any, list[str]]] = {}
    while True:
        pool.gather()  # it returns at once unless a node has just joined, or all are lost
        kinds = defaultdict(list)
        for node, findings in pool.usable.items():
            kinds[findings.device].append(node)
        if results.keys() >= kinds.keys():
            return list(results.values())
        for kind in kinds.keys() - results.keys():
            if kind in started and set(started[kind][1]).isdisjoint(kinds[kind]):
                ray.cancel(started.pop(kind)[0], force=True)
            if kind not in started:
                there = task.options(label_selector=cluster.among(kinds[kind]))
                started[kind] = (there.remote(launch, job), kinds[kind])
            try:
                results[kind] = ray.get(started[kind][0], timeout=LOOK_SECONDS)
            except ray.exceptions.GetTimeoutError:
                continue
            except ray.exceptions.TaskUnschedulableError:  # its nodes are lost
                del started[kind]
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
