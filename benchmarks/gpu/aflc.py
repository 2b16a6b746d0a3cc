"""Which reading of AFLC's α fits the paper: ER with RAER, without AFLC, at α = 0 and at α = 3.5.

The three runs share the card. They keep the paper's 50 epochs a task, on as many images as the time
allows, with a buffer that is the paper's share of those.
"""

import csv
import sys
import time
from functools import partial
from importlib.resources import files

import numpy as np

from arcl_tune import metrics
from arcl_tune.config.keys import Values
from arcl_tune.core.data.benchmark import load_benchmark
from arcl_tune.core.trainer import Trainer
from benchmarks.gpu import speed
from benchmarks.gpu.bench import CLASSES, Bench, Failure, Table, in_processes

AFLC: dict[str, Values] = {
    "off": {},
    "α = 0": {"aflc.enabled": True, "aflc.alpha": 0},
    "α = 3.5": {"aflc.enabled": True, "aflc.alpha": 3.5},
}
TASKS, EPOCHS, PAPERS_PER_CLASS, SCORED_PER_CLASS = 5, 50, 5000, 200
_PER_CLASS_IN_A_BATCH = 16
_START_SECONDS = 20  # of a run's process
_SHARE_OF_THE_STEPS = 0.8  # in the time that is left; the rest is for evaluation, and to spare


def run(bench: Bench, defense: str, papers_buffer: int) -> bool:
    shared = {"defense.name": defense, "raer.enabled": True}
    ((_, per_class),) = in_processes(bench, {"data": partial(_images_per_class, bench)})
    if not isinstance(per_class, Failure):
        per_class = _affordable(bench, shared, per_class)
    if isinstance(per_class, Failure):
        Table("AFLC", "result").add(["all"], per_class)
        return False
    size = max(CLASSES, round(papers_buffer * per_class / PAPERS_PER_CLASS))
    epochs = 1 if bench.miniature else EPOCHS
    shared |= {"buffer.size": size, "data.train_per_class": per_class, "train.epochs": epochs}
    Table.say(
        f"\nER+{defense.upper()} with RAER, for {epochs} epochs a task on {per_class:,} images of "
        f"each class, seed {bench.seed}. The buffer holds {size:,}, for the paper's "
        f"{papers_buffer:,}. Scores are class-IL test accuracy unless they say otherwise. The "
        "paper gives no score on the last task, but its rows bound it. The second bound holds if "
        "no task's class-IL peak exceeds its task-IL peak."
    )
    table = Table(
        *("AFLC", "clean FAA", "robust FAA", "clean forgetting", "mean peak, clean"),
        *("last task, clean", "last task, task-IL minus class-IL"),
    )
    for label, cells in published(defense, papers_buffer).items():
        table.add([label], cells)
    jobs = {name: partial(train, bench, name, shared | own) for name, own in AFLC.items()}
    for name, cells in in_processes(bench, jobs, len(jobs)):
        table.add([name], cells)
    return table.passed


def _data(bench: Bench) -> Values:
    source = {"data.name": "npz", "data.path": str(bench.cifar), "data.augment": "crop_flip"}
    return source | {"data.eval_per_class": SCORED_PER_CLASS}


def _images_per_class(bench: Bench) -> int:
    data = load_benchmark(bench.settings(_data(bench)).data, "test")
    if data.classes != CLASSES:
        raise Failure(f"{bench.cifar} has {data.classes} classes, and CIFAR-10 has {CLASSES}")
    return int(np.bincount(data.train.labels).min())


def _affordable(bench: Bench, values: Values, available: int) -> int | Failure:
    """How many images of each class the three runs can train on in time, by a short timing."""
    if bench.per_class:
        return min(available, bench.per_class)
    if isinstance(rate := speed.throughput(bench, values, len(AFLC)), Failure):
        return rate
    seconds = _SHARE_OF_THE_STEPS * (bench.deadline - time.time() - _START_SECONDS)
    if (batches := int(rate * seconds / (len(AFLC) * TASKS * EPOCHS))) < 1:
        return Failure("there is no time for even one batch an epoch; raise --minutes")
    return min(available, batches * _PER_CLASS_IN_A_BATCH)


def train(bench: Bench, name: str, values: Values) -> list[object]:
    settings = bench.settings(_data(bench) | values)
    trainer = Trainer(settings, load_benchmark(settings.data, "test"), bench.seed, bench.device)
    while not trainer.finished:
        if result := trainer.train_epoch():  # which is all that is left of a run that is cut off
            row = " ".join(f"{score:.1f}" for score in result.accuracies["class_il/clean"])
            sys.stderr.write(f"AFLC {name}, clean accuracy by task: {row}\n")
    clean, robust, within = (
        [result.accuracies[matrix] for result in trainer.results]
        for matrix in ("class_il/clean", "class_il/robust", "task_il/clean")
    )
    faa, forgetting = metrics.final_average_accuracy(clean), metrics.forgetting(clean)
    scores = [faa, metrics.final_average_accuracy(robust), forgetting, mean_peak(faa, forgetting)]
    return [f"{score:.1f}" for score in (*scores, clean[-1][-1], within[-1][-1] - clean[-1][-1])]


def mean_peak(faa: float, forgetting: float) -> float:
    """The mean over the tasks of each one's best accuracy. The last task's best is its only one."""
    return faa + forgetting * (TASKS - 1) / TASKS


def published(defense: str, buffer: int) -> dict[str, list[str]]:
    """The rows of Mi et al.'s Table II, with the bounds that they put on the last task."""
    wanted = {"Mi et al. Table II", "cifar10", f"defense.name={defense}", f"buffer.size={buffer}"}
    table = files("arcl_tune.analysis").joinpath("published.csv").read_text("utf-8")
    rows = {}
    for row in csv.DictReader(table.splitlines()):
        if wanted <= {row["source"], row["preset"], *row["settings"].split()}:
            peak, within = (
                mean_peak(float(row[f"{s}/clean_faa"]), float(row[f"{s}/clean_forgetting"]))
                for s in metrics.SCENARIOS
            )
            names = ("clean_faa", "robust_faa", "clean_forgetting")
            scores = [*(float(row[f"class_il/{name}"]) for name in names), peak]
            label = "with" if "aflc.enabled" in row["settings"] else "without"
            rows[f"the paper, {label} AFLC and RAER"] = [
                *(f"{score:.1f}" for score in scores),
                f"at least {max(0, TASKS * peak - (TASKS - 1) * 100):.0f}",
                f"at most {TASKS * (within - peak):.0f}",
            ]
    return rows
