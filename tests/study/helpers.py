import json
import os
import subprocess
import sys
import time

import torch

import arcl_tune
from arcl_tune.config.study_file import Options, load_search, load_sweep
from arcl_tune.study.runs.train import TrainRunner
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.precision import settle_auto_precision
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.tracking.store import Store

COMMAND = [sys.executable, "-m", "arcl_tune"]
OBJECTIVE = "val/class_il/balanced_faa"
TWO_SLOTS = {"LOKY_MAX_CPU_COUNT": "2"}
SMALL = {"data.train_per_class": 30, "data.eval_per_class": 10, "train.epochs": 2}
STUDY = {
    "name": "small",
    "fixed": SMALL | {"aflc.enabled": True},
    "space": {"aflc.alpha": {"low": 0, "high": 7}},
    "start": [{"aflc.alpha": 3.5}],
    "sampler": {"startup_trials": 2},
    "trials": 5,
    "seeds": [0, 1],
    "checkpoint_minutes": 0,
}


def cli(*arguments, variables=None):
    command, environment = [*COMMAND, *map(str, arguments)], os.environ | (variables or {})
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def write_study_file(path, study=STUDY):
    path.write_text(json.dumps(study))
    return path


def wait_for(condition, seconds=180):
    """A costly condition is checked less often, since the awaited process needs the core."""
    deadline = time.monotonic() + seconds
    while True:
        before = time.thread_time()
        if outcome := condition():
            return outcome
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(min(max(0.05, 20 * (time.thread_time() - before)), 1))


def finished_at(study):
    rows = arcl_tune.status(study).rows if (study / "study.json").exists() else []
    return {(r["trial"], r["seed"]): r["finished_at"] for r in rows if r["status"] == "finished"}


def mlflow_runs(root, name):
    """The client, the experiment's trials and its runs."""
    from mlflow import MlflowClient

    client = MlflowClient(Store.at(root).uri)
    everything = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    everything = [run for run in everything if run.data.tags.get("kind") != "report"]
    is_child = [("mlflow.parentRunId" in run.data.tags, run) for run in everything]
    return client, [r for child, r in is_child if not child], [r for child, r in is_child if child]


class Bench:
    """A study whose runs the test itself executes, in this process."""

    def __init__(self, root, study=STUDY, points=({"aflc.alpha": 3.5},)):
        spec = (load_search if "space" in study else load_sweep)(study, Options())
        self.folder = StudyFolder(root / spec.name)
        inputs = load_inputs(spec)
        self.benchmarks = inputs.benchmarks
        with self.folder.claimed():
            record = open_study(self.folder, spec, inputs)
            settle_auto_precision(self.folder, lambda: True)
            for number, params in enumerate(points):
                self.folder.write_trial(record.new_trial(number, params))

    def run(self, trial=0, seed=0, stop_after_tasks=None):
        def on_task_end(run):
            if len(run.tasks) == stop_after_tasks:
                raise KeyboardInterrupt

        runner = TrainRunner(self.folder, self.folder.read_trial(trial), seed)
        try:
            return runner.execute(
                self.benchmarks, torch.device("cpu"), {"commit": "c"}, on_task_end
            )
        except KeyboardInterrupt:
            return None

    def file(self, name, trial=0, seed=0):
        return self.folder.run_folder(self.folder.read_trial(trial), seed) / name
