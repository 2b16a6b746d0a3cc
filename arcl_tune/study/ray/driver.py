"""Run a study's remaining work as Ray Tune trials, one per run."""

import gc
import importlib
import time
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.ray import cluster
from arcl_tune.study.ray.code_watch import CodeWatch
from arcl_tune.study.ray.events import Listener, Placement
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.placement import place, slots_on
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.search.work_queue import AttackQueue, WorkQueue
from arcl_tune.study.setup.precision import settle_auto_precision
from arcl_tune.study.setup.sharing import take_finished_runs
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import plugins_of
from arcl_tune.study.store.records import RunId, RunRecord

_LOOK_SECONDS = 5


class RecordSearcher(Searcher):
    """Hands a queue's runs to one Tuner. Their number is limited, as a Tuner keeps every trial."""

    def __init__(self, queue: WorkQueue, most: int, code: CodeWatch, launch: Launch) -> None:
        super().__init__()
        self._queue, self._allowance, self._code, self._launch = queue, most, code, launch
        self._runs: dict[str, RunId] = {}

    def suggest(self, trial_id: str) -> Any:
        if self._queue.is_exhausted or not self._allowance or self._code.edited():
            return Searcher.FINISHED
        with self._launch.in_callers_folders():
            run = self._queue.start_next()
        if run is None:
            return None
        self._runs[trial_id] = run
        self._allowance -= 1
        return {"trial": run[0], "seed": run[1]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        record = (result or {}).get("record")
        reported = RunRecord.model_validate_json(record) if record else None
        if reported:
            self._code.add(reported)
        self._queue.end(*self._runs.pop(trial_id), reported)

    def save(self, checkpoint_path: str) -> None:
        """Save nothing. Tune asks for a snapshot, but the study folder is the only state."""

    def restore(self, checkpoint_path: str) -> None:
        raise NotImplementedError("a study resumes from its folder, not from Tune's snapshot")


class NodeWatch(tune.Callback):
    """Stops the study when no node is left that can hold a run. Tune would wait for ever."""

    def __init__(self, nodes: list[cluster.RayNode]) -> None:
        self._ids = {node["NodeID"] for node in nodes}
        self._looked_at = time.monotonic()

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        if self._ids.isdisjoint(node["NodeID"] for node in cluster.live_nodes()):
            raise StudyError("every node that could hold a run has been lost")


def drive(launch: Launch, scratch: Path, tell: Listener) -> None:
    """Check the nodes, then run the launch's work. Ray is up, and every node sees `scratch`."""
    folder = StudyFolder(launch.study_path)
    study, worker = folder.read_study(), importlib.import_module("trainables.worker")
    nodes, branches = cluster.live_nodes(), study.spec.branch_settings()
    code = CodeWatch(study, branches, is_attack=bool(launch.attack))
    request, slots = place(study.spec.resources, [node["Resources"] for node in nodes])
    nodes = [node for node in nodes if slots_on(node["Resources"], request)]
    if launch.address:
        names = {name for values in branches for name in plugins_of(values).values()}
        cluster.check_nodes(launch, nodes, scratch, names)
    checked = cluster.only(nodes)
    on_a_worker = ray.remote(
        num_cpus=request["CPU"], num_gpus=request["GPU"], label_selector=checked, max_calls=1
    )
    if request["GPU"] and not ray.get(on_a_worker(worker.can_use_gpu).remote()):
        raise InputError(
            "Ray sees a GPU that PyTorch cannot use. Install a PyTorch build that suits its "
            "driver, or train on the CPU with 'resources: {gpus: 0}'."
        )
    settle_auto_precision(folder, lambda: ray.get(on_a_worker(worker.has_fast_bfloat16).remote()))
    if not (launch.attack or study.auto_precision):  # the command could not know the precision
        take_finished_runs(folder)
    queue = AttackQueue(folder, launch.attack) if launch.attack else TrialQueue(folder, slots)
    device, precision = "cuda" if request["GPU"] else "cpu", folder.read_study().auto_precision
    tell(Placement(device, precision, slots, len(nodes), request["CPU"], request["GPU"]))
    resources = tune.PlacementGroupFactory([request], bundle_label_selector=[checked])
    # Through the object store, so each node holds one copy of the data.
    trainable = tune.with_parameters(worker.execute_run, launch=launch)
    while not queue.is_exhausted:
        if edited := code.edited():
            raise InputError(
                f"{', '.join(edited)} changed while the study was running, so no further run was "
                "started. The runs that were under way have ended with their former code. Run the "
                "same command again to carry on."
            )
        tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=RecordSearcher(queue, slots * launch.turns_per_tuner, code, launch),
                num_samples=-1,
                max_concurrent_trials=slots,
                # A new worker takes seconds to start, but a CUDA error would outlive its run.
                reuse_actors=request["GPU"] == 0,
            ),
            run_config=tune.RunConfig(
                storage_path=str(scratch), verbose=0, callbacks=[NodeWatch(nodes)]
            ),
        ).fit()
        gc.collect()
