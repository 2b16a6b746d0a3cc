"""The papers' figures, for trials that follow the papers' protocol in every setting.

published.csv has them from Mi et al. (arXiv 2311.17608) and Bonicelli et al. (NeurIPS 2022).
"""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from arcl_tune.analysis.differences import Differences
from arcl_tune.analysis.estimates import has_all_images, per_seed
from arcl_tune.config.keys import DEFAULTS, KEYS, Values
from arcl_tune.config.resolve import resolve
from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.store.snapshot import Trial

_CLASSES = {
    "cifar10": 10,
    "cifar100": 100,
    "tiny_imagenet": 200,
    "mini_imagenet": 100,
    "cub200": 200,
}
_FREE = ("data.path", "data.val_fraction", "train.precision", "train.capture", "record.")


@dataclass(frozen=True)
class Published:
    """One row of a paper's table: its protocol and its scores."""

    source: str
    settings: Values
    metrics: dict[str, float]

    def differences_from(self, trial: Trial) -> Differences:
        """The precision, which is the only setting that may differ and can change a score."""
        return {"train.precision": ([trial.runs[0].settings["train.precision"]], ["not stated"])}


def side_by_side(trial: Trial, paper: Published) -> Iterator[tuple[str, np.ndarray, float]]:
    """Each published metric with the trial's values by seed, and then mean peak accuracies."""
    shown = {name: value for name, value in paper.metrics.items() if has_all_images(trial, name)}
    yield from ((name, per_seed(trial, name), value) for name, value in shown.items())
    tasks = trial.record.settings["data.tasks"]
    for scenario, kind in itertools.product(SCENARIOS, ("clean", "robust")):
        faa, forgetting = f"test/{scenario}/{kind}_faa", f"test/{scenario}/{kind}_forgetting"
        if faa in shown and forgetting in shown:
            ours = per_seed(trial, faa) + per_seed(trial, forgetting) * (tasks - 1) / tasks
            theirs = shown[faa] + shown[forgetting] * (tasks - 1) / tasks
            yield f"test/{scenario}/{kind}_mean_peak_accuracy", ours, theirs


def published_for(trial: Trial) -> Published | None:
    """The published row whose protocol the trial follows, if there is one."""
    settings, run = trial.record.settings, trial.runs[0]
    if run.split != "test" or len(run.class_order) != _CLASSES.get(settings["data.name"]):
        return None
    for row in _rows():
        # A run stored before a setting existed had its default.
        if all(settings.get(k, DEFAULTS.get(k)) == v for k, v in row.settings.items()):
            return row
    return None


@cache
def _rows() -> list[Published]:
    rows = []
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            pairs = (pair.split("=") for pair in row.pop("settings").split())
            values = resolve(row.pop("preset"), {key: KEYS[key].parse(text) for key, text in pairs})
            decisive = {k: v for k, v in values.items() if not k.startswith(_FREE)}
            source = row.pop("source")
            metrics = {f"test/{name}": float(text) for name, text in row.items() if text}
            rows.append(Published(source, decisive, metrics))
    return rows
