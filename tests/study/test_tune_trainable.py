"""`trainables.train` in a stand-in for Tune's session. test_stock_tuner.py has a real one."""

import math
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from ray import tune

import arcl_tune
from arcl_tune.metrics import metric_names
from arcl_tune.study.store.folder import StudyFolder
from tests.study.helpers import OBJECTIVE, SMALL, digits_file, evidence_of
from trainables import train

FORGETTING = "val/class_il/clean_forgetting"
BREAKS = """
from arcl_tune.plugin import ExperienceReplay


class Diverges(ExperienceReplay):
    def begin_task(self):
        if self.run.task.past:
            next(self.run.network.parameters()).data.fill_(float("nan"))


class Fails(ExperienceReplay):
    def begin_task(self):
        assert not self.run.task.past, "planted"
"""


def as_a_trial(config, reports, checkpoint=None, cpus=1):
    """Run the trainable. Each report is added to `reports`, with a copy of its `checkpoint`."""

    def report(metrics, checkpoint=None):
        place = Path(f"checkpoint{len(list(Path().glob('checkpoint*')))}").absolute()
        reports.append(
            metrics | {"checkpoint": checkpoint and shutil.copytree(checkpoint.path, place)}
        )

    context = mock.Mock(get_trial_resources=lambda: tune.PlacementGroupFactory([{"CPU": cpus}]))
    restored = checkpoint and tune.Checkpoint.from_directory(checkpoint)
    with mock.patch.multiple(
        tune, report=report, get_checkpoint=lambda: restored, get_context=lambda: context
    ):
        train(config)
    return reports


def scores(report):
    return {name: report[name] for name in metric_names("val")}


def test_reports_and_restores():
    first, last = as_a_trial(SMALL, [])
    assert first.keys() == last.keys() and math.isnan(first[FORGETTING])
    assert [(r["tasks_done"], r["status"]) for r in (first, last)] == [
        (1, "unfinished"),
        (2, "finished"),
    ]
    (row,) = arcl_tune.status(last["checkpoint"]).rows
    assert scores(last) == row["metrics"]
    assert first["val/class_il/clean_faa"] == row["matrices"]["val/class_il/clean"][0][0]
    assert not StudyFolder(first["checkpoint"]).positions.exists()  # it changes during a copy
    (again,) = as_a_trial(SMALL, [], first["checkpoint"])
    assert scores(again) == scores(last) and again["status"] == "finished"
    assert arcl_tune.load_model(again["checkpoint"]).image_shape == (1, 8, 8)
    assert as_a_trial(SMALL, [], last["checkpoint"]) == []
    with pytest.raises(arcl_tune.InputError, match="has no best trial"):
        arcl_tune.load_model(first["checkpoint"])
    changes = {"train.lr: 0.1 -> 0.2": {"train.lr": 0.2}, "seed: 0 -> 1": {"seed": 1}}
    for cause, change in changes.items():
        with pytest.raises(arcl_tune.InputError, match=rf"another run \({cause}\).*PBT"):
            as_a_trial(SMALL | change, [], first["checkpoint"])


def test_sampled_values_are_read_and_the_hardware_is_followed():
    config = SMALL | {
        "seed": np.int64(3),
        "split": np.str_("test"),
        "buffer.size": np.float64(10.0),
        "train": {"lr": np.float32(0.03), "drop_last": np.True_},
        "defense": {"name": "none", "beta": None},
        "threat.train_steps": None,
    }
    module = sys.modules[train.__module__]
    with mock.patch.object(module, "first_in_the_tuner", lambda own: evidence_of(speed_up=2)):
        first, _ = as_a_trial(config, [], cpus=2)
    (last,) = as_a_trial(config, [], first["checkpoint"], cpus=0.5)
    assert first["precision"] == last["precision"] == "bfloat16"
    ((_, run),) = StudyFolder(last["checkpoint"]).snapshot().runs
    assert [environment["threads"] for environment in run.environments] == ["2", "1"]
    read = [run.settings[key] for key in ("buffer.size", "train.lr", "train.drop_last")]
    assert (run.seed, read) == (3, [10, 0.03, True]) and "test/class_il/clean_faa" in last


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"train.lrr": 0.1}, "config: train.lrr: unknown key; did you mean train.lr"),
        ({"buffer": {"size": 20.5}}, "config: buffer.size: '20.5' is not a whole number"),
        (
            {"aflc.alpha": 1.0},
            "config: aflc.alpha: no run would read this setting; set aflc.enabled",
        ),
        ({"seed": -1}, "config: seed: -1 is out of range"),
        ({"preset": "cifar"}, "config: preset: unknown value"),
        ({"split": "test", "data.val_fraction": 0.2}, "data.val_fraction: no run would read"),
        ({"learner.name": "sgd", "raer.enabled": True}, "learner sgd cannot take raer"),
    ],
)
def test_a_bad_config_fails_before_any_report(config, cause):
    with pytest.raises(arcl_tune.InputError, match=cause):
        as_a_trial(config, reports := [])
    assert not reports


def test_a_broken_run_does_not_end_on_its_early_score(caplog):
    Path("breaks.py").write_text(BREAKS)
    config = SMALL | digits_file(Path("digits.npz"))
    reports = as_a_trial(config | {"learner.name": "breaks:Diverges"}, [])
    config["learner.name"] = "breaks:Fails"
    with pytest.raises(arcl_tune.StudyError, match=r"(?s)planted.*breaks\.py"):
        as_a_trial(config, reports)
    assert [r["status"] for r in reports] == ["unfinished", "diverged", "unfinished", "failed"]
    assert "The run failed: AssertionError: planted" in caplog.text
    assert reports[0][OBJECTIVE] > 0 and "not finite in task 2" in reports[1]["error"]
    assert all(math.isnan(value) for r in reports[1::2] for value in scores(r).values())

    Path("breaks.py").write_text(BREAKS.replace("assert not", "assert 1 or"))
    with pytest.raises(arcl_tune.InputError, match=r"breaks\.py changed after the checkpoint"):
        as_a_trial(config, [], reports[2]["checkpoint"])


def test_a_driver_starts_without_torch():
    code = "import sys, trainables.worker; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
