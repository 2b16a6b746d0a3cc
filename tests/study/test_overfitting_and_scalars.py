"""What a run records beside its scores: catastrophic overfitting, and logged numbers."""

import json
from pathlib import Path

import pytest

import arcl_tune
from arcl_tune.analysis.health import run_findings
from arcl_tune.study.store.records import RunRecord
from arcl_tune.tracking.curves import curves
from tests.manual import save_examples


def trained(settings):
    arcl_tune.train(overrides=settings, name="run")
    (file,) = Path("studies/run/runs").glob("*/run.json")
    return RunRecord.model_validate(json.loads(file.read_text()))


@pytest.mark.parametrize(
    ("settings", "is_flagged"),
    [
        ({"train.epochs": 5}, False),
        ({"defense.noise": 0, "threat.eps": 0.4, "train.epochs": 40}, True),  # plain FGSM
    ],
)
def test_health_flags_a_model_that_resists_only_its_single_step(settings, is_flagged):
    run = trained({"defense.name": "n_fgsm", "data.tasks": 2, "data.eval_per_class": 10} | settings)
    kinds = {kind for kind, _ in run_findings(run)}
    assert ("catastrophic overfitting" in kinds) == is_flagged
    assert all(task.under_training_attack > 20 for task in run.tasks[-1:])


def test_logged_numbers_reach_the_rows_and_mlflows_curves_by_epoch():
    save_examples()
    settings = {"regulariser.name": "my_regulariser:Anchor", "defense.name": "none"}
    settings |= {"data.tasks": [4, 3, 3], "train.epochs": 2, "data.eval_per_class": 1}
    run = trained(settings)
    (row,) = json.loads(arcl_tune.export("studies/run"))
    first, second, third = row["scalars"]
    assert not first and 0 < second["distance"][0] < second["distance"][1]
    curve = [(step, y) for name, y, _, step in curves(run) if "logged/distance" in name]
    assert curve == list(enumerate(second["distance"] + third["distance"], start=3))
