"""The time of each command that trains nothing, on a small and a large simulated search.

The floor of a command is a process that only imports the libraries which it needs.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from arcl_tune.config.study_file import Options, load_search
from arcl_tune.study.runs.train import TrainRunner
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.provenance import code_versions
from arcl_tune.tracking.client_settings import client_settings
from benchmarks.simulation import (
    ALPHA,
    FIVE_KNOBS,
    FIVE_METHODS,
    METHODS_SPACE,
    SWITCHED_ON,
    finished_run,
    planted_methods,
    search_design,
)

RECORDS = "typer, yaml, numpy, pydantic.main"
STATISTICS = f"{RECORDS}, scipy.stats, sklearn.gaussian_process, sklearn.tree"
FIGURES = f"{STATISTICS}, pandas, optuna, jinja2, matplotlib.backends.backend_pdf"
MLFLOW = "mlflow.store.tracking.sqlalchemy_store"
MIRRORING = f"{STATISTICS}, {MLFLOW}"
EVERYTHING = f"{MIRRORING}, torch"
MIRROR = """from pathlib import Path
from arcl_tune.tracking.mirror import Mirror, Store
mirror = Mirror(Path('study'), Store.at(Path()))
mirror.computes_answer = False
mirror.sync(is_live=False)"""
SHORT_RUNS = {"data.tasks": 2, "train.epochs": 2, "data.train_per_class": 40, "threat.eps": 0.01}


class Command(NamedTuple):
    label: str
    arguments: list[str]  # of Python, in the study's root
    libraries: str
    is_repeated: bool = False  # whether its first, untimed, call does the work


def typed(line: str) -> list[str]:
    return ["-m", "arcl_tune", *line.split()]


def called(call: str) -> list[str]:
    return ["-c", f"import arcl_tune; arcl_tune.{call}"]


COMMANDS = {
    "help": Command("`--help`", typed("--help"), "typer"),
    "init": Command("`init`", typed("init new"), "typer"),
    "export": Command("`export`", typed("export study"), RECORDS),
    "results": Command("`arcl_tune.status(...).best`", called("status('study').best"), RECORDS),
    "status": Command("`status`, with the answer", typed("status study"), STATISTICS),
    "to_optuna": Command("`to_optuna`", called("to_optuna('study')"), f"{RECORDS}, optuna"),
    "load_model": Command("`load_model`", called("load_model('study')"), f"{RECORDS}, torch"),
    "mirror": Command("copying to a new MLflow store", ["-c", MIRROR], f"{RECORDS}, {MLFLOW}"),
    "ui": Command(
        "`ui`, until it serves", typed("ui study"), f"{MLFLOW}, mlflow.server.fastapi_app"
    ),
    "several": Command("`report` of two studies", typed("report study other --out both"), FIGURES),
    "report": Command("`report`", typed("report study"), FIGURES),
    "relaunch": Command("`search`, when finished", typed("search study.yaml --root ."), MIRRORING),
    "diagnose": Command(
        "`diagnose`, when done", typed("diagnose study --seeds 0"), EVERYTHING, True
    ),
    "evaluate": Command(
        "`evaluate` of one trial on 10 images, without a report",
        typed("evaluate study --top 1 --eps 0.05,0.1 --images 10 --no-report"),
        f"{EVERYTHING}, ray.tune",
    ),
}


def write_search(
    root: Path, name: str, space: dict[str, Any], trials: int, seeds: int, epochs: int, **file: Any
) -> None:
    """A finished search and its file. Trial 0 of `study` is trained, and the others score less."""
    fixed = SHORT_RUNS | ({} if file else SWITCHED_ON)
    content = {"name": name, "space": space, "trials": trials, "fixed": fixed, **file}
    content["seeds"] = list(range(seeds))
    (root / f"{name}.yaml").write_text(json.dumps(content))
    spec, folder = load_search(content, Options()), StudyFolder(root / name)
    inputs, generator = load_inputs(spec), np.random.default_rng(0)
    open_study(folder, spec, inputs)
    folder.write_study(
        study := folder.read_study().model_copy(update={"auto_precision": "float32"})
    )
    for point in search_design(space, trials, seeds, **file)[1]:
        folder.write_trial(trial := study.new_trial(point.number, point.params, point.variant))
        for seed in spec.seeds:
            if (name, trial.number) == ("study", 0):
                runner = TrainRunner(folder, trial, seed)
                runner.execute(inputs.benchmarks, torch.device("cpu"), code_versions())
                continue
            score, forgetting = generator.normal([planted_methods(trial.settings), 50]) / 10
            run = finished_run(trial, seed, float(score), forgetting=float(forgetting))
            for epoch in range(1, epochs + 1):
                run.curve.put(epoch, {"milliseconds": epoch, "loss": 1 / epoch, "lr": 0.1})
            folder.write_run(trial, run)
    open_study(folder, spec, inputs)  # which records the code of the simulated runs


def seconds(arguments: list[str], root: Path, is_cpu: bool) -> float:
    """The time of a process, which is stopped if it says that MLflow is serving."""

    def clock() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime if is_cpu else time.perf_counter()

    start, served_at = clock(), None
    with tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=errors) as process:
            assert process.stdout
            if process.stdout.readline().startswith(b"MLflow is at"):
                served_at = clock()
                process.terminate()
            process.stdout.read()
        if process.returncode and served_at is None:
            errors.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{errors.read()}")
    return (clock() if is_cpu else served_at or clock()) - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="of the large search")
    parser.add_argument("--epochs", type=int, default=0, help="of each simulated run's curves")
    parser.add_argument("--variants", action="store_true", help="the large one tunes five methods")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=COMMANDS,
        default=list(COMMANDS),
        help="these commands; each finds the store and the report that earlier ones left",
    )
    parser.add_argument("--cpu", action="store_true", help="give CPU time, not wall time")
    given = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, client_settings():
        small, large = roots = [Path(scratch) / size for size in ("small", "large")]
        for root in roots:
            root.mkdir()
            write_search(root, "other", ALPHA, 4, 2, 0)
        write_search(small, "study", ALPHA, 8, 3, given.epochs)
        file = {"variants": FIVE_METHODS} if given.variants else {}
        space, each = (METHODS_SPACE, 2 * len(FIVE_METHODS)) if file else (FIVE_KNOBS, 2)
        write_search(large, "study", space, given.runs // each, 2, given.epochs, **file)
        print(f"| command | floor | 24 runs, 1 knob | {given.runs:,} runs, {len(space)} knobs |")
        print("|---|---|---|---|")
        floors: dict[str, float] = {}
        for label, arguments, libraries, is_repeated in map(COMMANDS.__getitem__, given.only):
            if libraries not in floors:
                floors[libraries] = seconds(["-c", f"import {libraries}"], small, given.cpu)
            times = [floors[libraries]]
            for root in roots:
                if is_repeated:
                    seconds(arguments, root, given.cpu)
                times.append(seconds(arguments, root, given.cpu))
            print(f"| {label} | {' | '.join(f'{each:.1f} s' for each in times)} |", flush=True)


if __name__ == "__main__":
    main()
