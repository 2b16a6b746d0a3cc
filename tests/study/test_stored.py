"""Studies as each released format stored them. Never regenerate one; add the next format's."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from pytest import approx

import arcl_tune
from arcl_tune.errors import InputError
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.store.records import FORMAT
from tests.study.helpers import Bench, following

STORED = Path(__file__).with_name("stored")
pytestmark = pytest.mark.parametrize("number", range(1, FORMAT + 1))


def reopened(number, name, root):
    """As the command that made it would open it, with the lines that it asks for, and its rows."""
    source = STORED / f"format{number}"
    shutil.copytree(source / name, root / name)
    study = yaml.safe_load((source / "study.yaml").read_text()) | {"name": name}
    (row,) = json.loads((source / f"{name}.rows.json").read_text())
    assert row.items() <= json.loads(arcl_tune.export(root / name))[0].items()
    try:
        return Bench(root, study, points=[]), row
    except InputError as refusal:
        return Bench(root, following(str(refusal), study), points=[]), row


def test_a_finished_study_is_whole_and_its_model_can_be_attacked(number, tmp_path):
    bench, row = reopened(number, "finished", tmp_path)
    assert TrialQueue(bench.folder, slots=1).is_exhausted
    rescored = bench.attack("pgd").attacks["pgd"].pgd_faa["task_il"]
    assert rescored == approx(row["metrics"]["val/task_il/robust_faa"], abs=2)


def test_an_interrupted_study_goes_on_from_its_checkpoint(number, tmp_path):
    bench, row = reopened(number, "interrupted", tmp_path)
    before = bench.folder.snapshot().runs[0][1].tasks
    assert TrialQueue(bench.folder, slots=1).start_next() == (0, 0) and len(before) == 2
    run = bench.run()
    assert run.status == "finished" and len(run.tasks) == 5 and run.tasks[:2] == before
    assert run.matrices["val/class_il/clean"][:2] == row["matrices"]["val/class_il/clean"]
