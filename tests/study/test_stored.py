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
from arcl_tune.study.store.run_copy import Original
from tests.study.helpers import Bench, following

STORED = Path(__file__).with_name("stored")
every_format = pytest.mark.parametrize("number", range(1, FORMAT + 1))


def is_kept(then, now):
    """Whether a row has all that it had. It may have gained fields and metrics."""
    had = now | {"metrics": {name: now["metrics"][name] for name in then["metrics"]}}
    return then.items() <= had.items()


def reopened(number, name, root, **changes):
    """As the command that made it would open it, with the lines that it asks for, and its rows."""
    source = STORED / f"format{number}"
    shutil.copytree(source / name, root / name)
    study = yaml.safe_load((source / "study.yaml").read_text()) | {"name": name} | changes
    (row,) = json.loads((source / f"{name}.rows.json").read_text())
    assert is_kept(row, json.loads(arcl_tune.export(root / name))[0])
    assert "bwt" not in next((root / name).glob("runs/*/run.json")).read_text()  # not rewritten
    # From format 2 on a run records its code, which has moved on since it was stored.
    options = {"points": [], "on_new_code": "keep" if number > 1 else "stop"}
    try:
        return Bench(root, study, **options), row
    except InputError as refusal:
        return Bench(root, following(str(refusal), study), **options), row


@every_format
def test_a_finished_study_is_whole_and_its_model_can_be_attacked(number, tmp_path):
    bench, row = reopened(number, "finished", tmp_path)
    assert TrialQueue(bench.folder, slots=1).is_exhausted
    rescored = bench.attack("pgd").attacks["pgd"].pgd_faa["task_il"]
    assert rescored == approx(row["metrics"]["val/task_il/robust_faa"], abs=2)


@every_format
def test_an_interrupted_study_goes_on_from_its_checkpoint(number, tmp_path):
    bench, row = reopened(number, "interrupted", tmp_path)
    before = bench.folder.snapshot().runs[0][1].tasks
    assert TrialQueue(bench.folder, slots=1).start_next() == (0, 0) and len(before) == 2
    run = bench.run()
    assert run.status == "finished" and len(run.tasks) == 5 and run.tasks[:2] == before
    assert run.matrices["val/class_il/clean"][:2] == row["matrices"]["val/class_il/clean"]
    for file in (bench.folder.study_file, bench.file("run.json")):
        assert json.loads(file.read_text())["format"] == FORMAT


def test_a_study_of_format_1_can_change_its_question(tmp_path):
    bench, row = reopened(1, "finished", tmp_path)
    fixed = bench.folder.read_study().spec.fixed
    space = {"aflc.alpha": {"low": -5, "high": 7}, "train.lr": [0.03, 0.1]}
    study = {"name": "finished", "fixed": fixed, "space": space, "trials": 2, "seeds": [0]}
    folder = Bench(tmp_path, study, points=[]).folder
    assert TrialQueue(folder, slots=1).start_next() == (1, 0)
    kept = arcl_tune.status(folder.path).rows[0]
    assert kept["params"] == {"aflc.alpha": 3.5, "train.lr": 0.03} and not kept["dropped"]
    assert kept["metrics"].items() >= row["metrics"].items()


@every_format
def test_a_stored_search_can_take_a_newer_metric_as_its_objective(number, tmp_path):
    objective, constraint = "val/task_il/robust_bwt", "val/task_il/clean_aia"
    goal = {"objective": objective, "constraints": {constraint: {"min": 10}}}
    bench, row = reopened(number, "finished", tmp_path, **goal)
    assert TrialQueue(bench.folder, slots=1).is_exhausted
    clean, robust = (row["matrices"][f"val/task_il/{kind}"] for kind in ("clean", "robust"))
    best = arcl_tune.status(bench.folder.path).ranked[0].means
    assert best[objective] == approx(sum(robust[4][j] - robust[j][j] for j in range(4)) / 4)
    assert best[constraint] == approx(sum(sum(each) / len(each) for each in clean) / 5)
    Original(bench.file("run.json").parent, bench.folder.snapshot().runs[0][1]).check()


def test_a_changed_search_with_variants_and_constraints_keeps_its_rows(tmp_path):
    source = STORED / "format2"
    path = shutil.copytree(source / "changed", tmp_path / "changed")
    rows = json.loads((source / "changed.rows.json").read_text())
    assert {bool(row["dropped"]) for row in rows} == {True, False}
    assert any(row["reused_from"] for row in rows)

    def is_whole():
        pairs = zip(rows, json.loads(arcl_tune.export(path)), strict=True)
        return all(is_kept(then, now) for then, now in pairs)

    assert is_whole()
    study = yaml.safe_load((source / "changed.yaml").read_text())
    folder = Bench(tmp_path, study, points=[], on_new_code="keep").folder
    assert is_whole() and TrialQueue(folder, slots=1).is_exhausted
