"""Run a study's remaining work as Ray Tune trials, one per run."""

import importlib
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from arcl_tune.config.spec import Resources
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.errors import InputError
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.precision import settle_auto_precision
from arcl_tune.study.schedule import Schedule

TRAINABLE_MODULE = "trainables.train_run"


class RecordSearcher(Searcher):
    """Hands Tune the schedule's runs. Results come back through the records, not through Tune."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self._schedule = schedule
        self._runs: dict[str, tuple[int, int]] = {}

    def suggest(self, trial_id: str) -> Any:
        if self._schedule.is_exhausted:
            return Searcher.FINISHED
        if (run := self._schedule.start_next()) is None:
            return None
        self._runs[trial_id] = run
        return {"trial": run[0], "seed": run[1]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._schedule.end(*self._runs.pop(trial_id))

    def save(self, checkpoint_path: str) -> None:
        """Tune asks for a snapshot, but the study folder is the only state."""

    def restore(self, checkpoint_path: str) -> None:
        raise NotImplementedError("a study resumes from its folder, not from Tune's snapshot")


def drive(
    folder: StudyFolder, benchmark: Benchmark, versions: dict[str, str], storage: Path
) -> None:
    """Ray must be running."""
    trainables = importlib.import_module(TRAINABLE_MODULE)
    request, slots = place(folder.read_study().spec.resources, ray.cluster_resources())
    on_a_worker = ray.remote(num_cpus=request["CPU"], num_gpus=request["GPU"], max_calls=1)
    if request["GPU"] and not ray.get(on_a_worker(trainables.can_use_gpu).remote()):
        raise InputError(
            "Ray sees a GPU that PyTorch cannot use. Install a PyTorch build that suits its "
            "driver, or train on the CPU with 'resources: {gpus: 0}'."
        )
    settle_auto_precision(
        folder, lambda: ray.get(on_a_worker(trainables.has_fast_bfloat16).remote())
    )
    trainable = tune.with_parameters(
        trainables.train_run, study_path=folder.path, benchmark=benchmark, versions=versions
    )
    tune.Tuner(
        tune.with_resources(trainable, request),
        tune_config=tune.TuneConfig(
            search_alg=RecordSearcher(Schedule(folder, slots)),
            num_samples=-1,
            max_concurrent_trials=slots,
            # A new worker takes seconds to start, but a CUDA error would outlive its run.
            reuse_actors=request["GPU"] == 0,
        ),
        run_config=tune.RunConfig(
            storage_path=str(storage),
            verbose=0,
        ),
    ).fit()


def place(resources: Resources, available: dict[str, float]) -> tuple[dict[str, float], int]:
    """One run's request, and how many runs fit at once. Tune would wait for ever on none."""
    gpus = min(1, available.get("GPU", 0)) if resources.gpus is None else resources.gpus
    request = {"CPU": resources.cpus, "GPU": gpus}
    slots = int(available.get("CPU", 0) / resources.cpus + 1e-6)
    if gpus:
        slots = min(slots, int(available.get("GPU", 0)) * int(1 / gpus + 1e-6))
    if slots == 0:
        raise InputError(
            f"resources: a run asks for {resources.cpus:g} CPU and {gpus:g} GPU, but this machine "
            f"has {available.get('CPU', 0):g} CPU and {available.get('GPU', 0):g} GPU"
        )
    return request, slots
