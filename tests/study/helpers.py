"""Small studies, and ways to run and read them."""

import copy
import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import nullcontext, redirect_stderr
from unittest import mock

import numpy as np
import torch
import yaml
from typer.testing import CliRunner

import arcl_tune
from arcl_tune.cli.main import app
from arcl_tune.config.precision import PrecisionCheck, PrecisionEvidence, Workload
from arcl_tune.config.study_file import Options, load_search, load_sweep
from arcl_tune.core import hardware
from arcl_tune.study.runs.attack import AttackRunner
from arcl_tune.study.runs.train import TrainRunner
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.precision import settle_auto_precision
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.outcomes import AttackPlan
from arcl_tune.tracking import store
from arcl_tune.tracking.store import Store
from benchmarks.simulation import finished_run

COMMAND = [sys.executable, "-m", "arcl_tune"]
OBJECTIVE = "val/class_il/balanced_faa"
TWO_SLOTS = {"LOKY_MAX_CPU_COUNT": "2"}
CPU = torch.device("cpu")
# Most of a small run's time is the evaluation, which grows with the square of the number of tasks.
_SIZES = {
    "data.tasks": 2,
    "data.train_per_class": 12,
    "data.eval_per_class": 4,
    "train.epochs": 2,
    "train.batch_size": 10,
    "threat.eps": 0.05,
}
SMALL = _SIZES | {"threat.train_steps": 1}
UNDEFENDED = _SIZES | {"defense.name": "none"}
FIVE_TASKS = {"data.tasks": 5}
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


def cli(*arguments):
    """Run a command in this process, which spares it seconds of imports. Errors are raised."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    if done.exit_code == 128 + signal.SIGINT:  # Typer has caught a Ctrl-C that was meant for pytest
        raise KeyboardInterrupt
    return done


def cli_process(*arguments, variables=None):
    command, environment = [*COMMAND, *map(str, arguments)], os.environ | (variables or {})
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def with_fixed(values, study=STUDY):
    return study | {"fixed": study["fixed"] | values}


def digits_file(path, scramble_test_labels=False):
    """The settings that read the digits from a new npz file, with no import of scikit-learn."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    x, y = digits.images / 16, digits.target
    y_test = np.random.default_rng(0).permutation(y[1400:]) if scramble_test_labels else y[1400:]
    np.savez(path, x_train=x[:1400], y_train=y[:1400], x_test=x[1400:], y_test=y_test)
    return {"data.name": "npz", "data.path": str(path)}


def arrays(**per_class):
    """Random images of four classes, for an npz file. `val=3` adds a validation split."""
    generator, made = np.random.default_rng(0), {}
    for part, count in ({"train": 10, "test": 2} | per_class).items():
        made[f"x_{part}"] = generator.integers(256, size=(4 * count, 8, 8, 3), dtype=np.uint8)
        made[f"y_{part}"] = np.repeat(np.arange(4), count)
    return made


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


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


def root_with_store(root):
    """A root with an empty MLflow store, which spares a subprocess the migrations."""
    root.mkdir(exist_ok=True)
    store.migrate(Store.at(root).database)
    return root


def evidence_of(speed_up, backbone="small_cnn"):
    """What a timing on this CPU might have found for a large network on the digits."""
    size = {"image": (8, 8, 1), "batch_size": 32, "attack_steps": 10, "multiply_adds": 10**9}
    check = PrecisionCheck(
        workload=Workload(backbone=backbone, device=hardware.describe(CPU), **size),
        errors={"features": 0.004},
        seconds={"float32": speed_up, "bfloat16": 1},
    )
    return PrecisionEvidence(multiply_adds=10**9, checks=[check])


def without_ray(slots=1):
    """A context in which commands train here, the very runs that Ray would on so many slots."""

    def train(launch, listener=None):
        folder = StudyFolder(launch.study_path)
        settle_auto_precision(folder, lambda check: [check(CPU)], launch.benchmarks)
        queue = TrialQueue(folder, slots)
        while started := queue.start_next():
            runner = TrainRunner(folder, folder.read_trial(started[0]), started[1])
            queue.end(*started, runner.execute(launch.benchmarks, CPU, launch.versions))

    return mock.patch("arcl_tune.api.launch.run_on_ray", train)


def without_mlflow():
    """A context in which the commands of this process mirror nothing."""
    return mock.patch("arcl_tune.api.launch.mirrored", lambda *arguments, **options: nullcontext())


def drive(folder, slots, score, order=0, stop_after=None):
    """Plant the scores, or statuses, of a queue's runs. The runs end in a random order."""
    queue, running, ended = TrialQueue(folder, slots), [], []
    generator = np.random.default_rng(order)
    while not queue.is_exhausted and len(ended) != stop_after:
        while len(running) < slots and (run := queue.start_next()):
            running.append(run)
        number, seed = running.pop(generator.integers(len(running)))
        trial = folder.read_trial(number)
        outcome = score(trial, seed)
        run = finished_run(trial, seed, 50 if isinstance(outcome, str) else outcome)
        if isinstance(outcome, str):
            run.metrics = {}
            run.end(outcome, "planted")
        queue.end(number, seed, run)
        ended.append((number, seed))
    return ended


def diagnose_without_report(study, **options):
    """Returns the lines of progress."""
    with (
        mock.patch("arcl_tune.api.diagnose.publish_report"),
        redirect_stderr(io.StringIO()) as said,
    ):
        arcl_tune.diagnose(study, device="cpu", **options)
    return said.getvalue().splitlines()


class Bench:
    """A study whose runs the test itself executes, in this process."""

    def __init__(self, root, study=STUDY, points=({"aflc.alpha": 3.5},), on_new_code="stop"):
        spec = (load_search if "space" in study else load_sweep)(study, Options())
        self.folder = StudyFolder(root / spec.name)
        inputs = load_inputs(spec)
        self.benchmarks = inputs.benchmarks
        with claimed(self.folder):
            self.notes = open_study(self.folder, spec, inputs, on_new_code)
            record = self.folder.read_study()
            settle_auto_precision(self.folder, lambda check: [check(CPU)], self.benchmarks)
            for number, params in enumerate(points):
                self.folder.write_trial(record.new_trial(number, params))

    def run(self, trial=0, seed=0, stop_after_tasks=None):
        def on_task_end(run):
            if len(run.tasks) == stop_after_tasks:
                raise KeyboardInterrupt

        runner = TrainRunner(self.folder, self.folder.read_trial(trial), seed)
        try:
            return runner.execute(self.benchmarks, CPU, {"commit": "c"}, on_task_end)
        except KeyboardInterrupt:
            return None

    def attack(self, name, images=None, seed=0):
        plan = AttackPlan(name, images, [])
        runner = AttackRunner(self.folder, self.folder.read_trial(0), seed, plan)
        return runner.execute(self.benchmarks, CPU, {})

    def file(self, name, trial=0, seed=0):
        return self.folder.run_folder(self.folder.read_trial(trial), seed) / name


def trained(root, values=None):
    """A study with one finished run."""
    study = {"fixed": SMALL | (values or {}), "space": {"train.lr": [0.1]}, "seeds": [0]}
    bench = Bench(root, study, [{"train.lr": 0.1}])
    assert bench.run().status == "finished"
    return bench


def following(refusal, study):
    """The study file with the lines that the refusal names."""
    study = copy.deepcopy(study)
    blocks = re.findall(r"^  (under .*|at the top.*):\n((?:    .*\n)+)", refusal, flags=re.M)
    assert blocks, refusal
    for place, lines in blocks:
        if place == "under fixed":
            study["fixed"] |= yaml.safe_load(lines)
        elif place.startswith("under"):
            study["variants"][place.split()[-1]] |= yaml.safe_load(lines)
        else:
            study |= yaml.safe_load(lines)
    return study
