"""A copy of the package gains methods, a metric and settings, as docs/architecture.md describes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.resolve import resolve
from arcl_tune.study.store.identity import DATA, fingerprint

ROOT = Path(__file__).parents[1]
TINY = {"data.tasks": 2, "data.train_per_class": 8, "data.eval_per_class": 2, "train.epochs": 1}
POINTS = [{"learner.name": name} for name in LEARNERS] + [{"defense.name": n} for n in DEFENSES]
PLUGGED = resolve("quick", {}) | {"learner.name": "gone:Mine", "learner.w_own": 1}

REGULARISER = """
from arcl_tune.core.regularisers.base import Regulariser

class Shift(Regulariser):
    def penalty(self, stream):
        return stream.images.new_tensor(self.settings.weight).requires_grad_()
"""
SHIFT_SETTINGS = """
class ShiftSettings(ComponentSettings):
    weight: Weight = 100.0
    implementation = "regularisers.shift:Shift"
    needs = ("buffer",)

"""
SCRIPT = """
import json, sys, torch
from arcl_tune import InputError, metrics
from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.config.stored import as_trained
from arcl_tune.config.study_file import Options, load_train
from arcl_tune.core.data.benchmark import load_benchmark
from arcl_tune.core.trainer import Trainer
from arcl_tune.study.store.identity import DATA, fingerprint

def loss(fixed):
    try:
        values = load_train({"fixed": fixed}, Options()).resolve({})
    except InputError as refusal:
        return str(refusal)
    settings = to_settings(values | {"train.precision": "float32"})
    trainer = Trainer(settings, load_benchmark(settings.data, "val"), 0, torch.device("cpu"))
    return trainer.train_epoch().loss

points, runs, stored = json.load(sys.stdin)
names = [f"val/{s}/{kind}" for s in metrics.SCENARIOS for kind in ("clean", "robust")]
json.dump({
    "fingerprints": [fingerprint(resolve("quick", point), {DATA: "ab"}) for point in points],
    "stored": [as_trained(values, "val") for values in stored],
    "new": [resolve("quick", point) for point in points[: len(stored)]],
    "losses": {name: loss(fixed) for name, fixed in runs.items()},
    "metrics": metrics.summarise(dict.fromkeys(names, [[90], [60, 80]]), "val"),
    "sign": metrics.metric_of("val/class_il/clean_gap").sign,
}, sys.stdout)
"""
CHANGED = [
    {"train.warm_up": 1},
    {"defense.name": "fat", "defense.beta": 2},
    {"shift.enabled": True},
]
RUNS = {
    "at": {},
    "alp_0": {"defense.name": "alp", "defense.w_pairing": 0},
    "alp": {"defense.name": "alp", "defense.w_pairing": 50},
    "alp_icarl": {"defense.name": "alp", "learner.name": "icarl"},
    "shift": {"shift.enabled": True},
    "shift_sgd": {"shift.enabled": True, "learner.name": "sgd"},
    "shift_off": {"shift.weight": 1},
}


def insert(path, before, text):
    source = path.read_text()
    assert source.count(before) == 1
    path.write_text(source.replace(before, text + before))


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    package = tmp_path_factory.mktemp("copy") / "arcl_tune"
    shutil.copytree(ROOT / "arcl_tune", package)
    config = package / "config"
    page = (ROOT / "docs/architecture.md").read_text()
    defense, its_settings = re.findall(r"```python\n(.*?)```", page, re.S)
    (package / "core/defenses/alp.py").write_text(defense)
    insert(config / "defenses.py", "DEFENSES: dict", its_settings)
    insert(config / "defenses.py", '    "score":', '    "alp": AlpSettings,\n')

    (package / "core/regularisers/shift.py").write_text(REGULARISER)
    insert(config / "settings.py", "REGULARISER = Kind", SHIFT_SETTINGS)
    insert(
        config / "settings.py", "    buffer: Serial", "    shift: ShiftSettings = ShiftSettings()\n"
    )

    gap = '"clean_gap": Metric("clean gap", lambda m: max(m[-1]) - min(m[-1]), ("clean",), -1),\n'
    insert(package / "metrics.py", '    "clean_learning":', gap)
    insert(config / "training.py", "    drop_last:", "    warm_up: int = 0\n")
    insert(config / "buffer.py", "    replay_from:", '    name: str = "reservoir"\n')
    insert(config / "defenses.py", "    extra_steps:", "    beta: float = 1.0\n")

    stored = [resolve("quick", point) for point in POINTS] + [PLUGGED]
    request = [POINTS + CHANGED, {name: TINY | fixed for name, fixed in RUNS.items()}, stored]
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], input=json.dumps(request), cwd=package.parent, text=True
    )
    return json.loads(output)


def test_a_defense_is_its_own_file_and_an_entry_in_one_registry(extended):
    losses = extended["losses"]
    assert losses["alp_0"] == losses["at"] < losses["alp"]
    assert "icarl cannot take defense alp, because its loss has no softmax" in losses["alp_icarl"]


def test_so_is_a_regulariser(extended):
    losses = extended["losses"]
    assert losses["shift"] == approx(losses["at"] + 100)
    assert "sgd cannot take shift, because it has no replay buffer" in losses["shift_sgd"]
    assert "set shift.enabled: true" in losses["shift_off"]


def test_a_metric_is_one_row_of_the_table(extended):
    assert (extended["metrics"]["val/task_il/clean_gap"], extended["sign"]) == (20, -1)


def test_a_new_setting_changes_a_fingerprint_only_when_it_leaves_its_default(extended):
    today = [fingerprint(resolve("quick", point), {DATA: "ab"}) for point in POINTS]
    same, changed = extended["fingerprints"][: len(POINTS)], extended["fingerprints"][len(POINTS) :]
    assert same == today
    assert len(set(changed) - set(today)) == len(CHANGED)


def test_a_run_stored_before_a_setting_existed_is_compared_as_having_its_default(extended):
    *built_in, plugged = extended["stored"]
    assert built_in == extended["new"][: len(POINTS)]
    added = {"train.warm_up": 0, "buffer.name": "reservoir", "shift.enabled": False}
    assert plugged == PLUGGED | added
