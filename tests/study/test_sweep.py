"""A sweep, its extension and its evaluation, on real Ray and MLflow."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path
from statistics import fmean

import pytest

import arcl_tune
from arcl_tune.errors import InputError
from tests.study.helpers import (
    SMALL,
    cli,
    finished_at,
    mlflow_runs,
    without_mlflow,
    without_ray,
    write_study_file,
)

VARIANTS = {"er": {}, "=same α": {"aflc.enabled": False}, "sgd": {"learner.name": "sgd"}}
SWEEP = {"fixed": SMALL, "variants": VARIANTS, "grid": {"buffer.size": [50]}, "seeds": [0, 1]}
GREEDY = """
import pathlib, torch
from arcl_tune.core.learners.er import ExperienceReplay

class Refused(ExperienceReplay):
    sign = "scarce"

    def step(self, stream):
        if pathlib.Path(self.sign).exists():
            torch.empty(2**60, dtype=torch.uint8)
        return super().step(stream)

class Relieved(Refused):
    sign = "scarce at first"
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    with without_ray():
        done = cli("sweep", write_study_file(root / "s.yaml", SWEEP), "--root", root)
    assert done.exit_code == 0, done.output
    assert "2 of the runs are the same as another cell's" in done.stdout
    return root / "s"


def test_on_ray_runs_out_of_memory_show_the_cause_and_are_retried_as_the_sweep_grows(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("greedy.py").write_text(GREEDY)
    path, other_data = Path("studies/memory"), {"data.train_per_class": 7}
    variants = {"er": {}, "Relieved": {"learner.name": "greedy:Relieved"}}

    def sweep():
        study = {"fixed": SMALL, "variants": variants, "seeds": [0], "split": "test"}
        return cli("sweep", write_study_file(Path("memory.yaml"), study), "--no-report")

    Path("scarce at first").touch()
    with without_ray():
        assert "1 failed, 1 finished" in sweep().stdout
    before = finished_at(path)

    Path("scarce at first").rename("scarce")
    variants |= {"Refused": {"learner.name": "greedy:Refused"}}
    variants |= {"fewer": other_data, "=same α": other_data | {"aflc.enabled": False}}
    on_ray = sweep()
    assert on_ray.exit_code == 1 and "1 failed, 4 finished" in on_ray.stdout
    assert "can't allocate memory" in on_ray.stdout
    assert before and before.items() < finished_at(path).items()
    before = finished_at(path)

    Path("scarce").unlink()
    with without_ray():
        assert sweep().exit_code == 0
    assert before.items() < finished_at(path).items()
    rows = arcl_tune.status(path).rows
    offered = [sum(row["buffer"]["offered"][0]) for row in rows]
    assert offered == [2 * 5 * per_class for per_class in [12] * 3 + [7] * 2]  # epochs × classes
    assert rows[3]["finished_at"] == rows[4]["finished_at"]  # the same run, trained once
    with without_mlflow():
        alone = arcl_tune.train(overrides=SMALL | other_data, split="test", root="alone")
    assert alone.rows[0]["matrices"] == rows[4]["matrices"]
    _, parents, children = mlflow_runs(path.parent, "memory")
    assert {parent.data.tags["variant"] for parent in parents} == variants.keys()
    assert [child.info.status for child in children] == ["FINISHED"] * 4


def test_every_cell_has_rows_and_the_same_run_is_trained_once(swept):
    rows = json.loads(cli("export", swept).stdout)
    assert [(r["variant"], r["seed"]) for r in rows] == [(v, s) for v in VARIANTS for s in (0, 1)]
    assert rows[4]["params"] == {"learner.name": "sgd"} and rows[0]["params"] == {"buffer.size": 50}
    assert [r["finished_at"] for r in rows[:2]] == [r["finished_at"] for r in rows[2:4]]
    assert len({r["finished_at"] for r in rows}) == 4
    with without_mlflow():
        alone = arcl_tune.train(overrides=SMALL | {"learner.name": "sgd"}, seed=1, progress=False)
    assert alone.rows[0]["matrices"] == rows[5]["matrices"]
    _, parents, children = mlflow_runs(swept.parent, "s")
    assert {parent.data.tags["variant"] for parent in parents} == VARIANTS.keys()
    assert len(children) == 4
    client, _, _ = mlflow_runs(swept.parent, "s")
    experiment = client.get_experiment_by_name("s").experiment_id
    (report,) = client.search_runs([experiment], "tags.kind = 'report'")
    attached = Path(client.download_artifacts(report.info.run_id, "index.html", "."))
    assert attached.read_bytes() == (swept / "report" / "index.html").read_bytes()
    assert "'=same α" in arcl_tune.export(swept, "csv")


@without_mlflow()
def test_more_variants_and_grid_values_extend_a_sweep_even_with_other_data(swept, tmp_path):
    study = shutil.copytree(swept, tmp_path / "s")
    other_data = {"data.tasks": 1, "data.train_per_class": 10}
    more = {"variants": {"one_task": other_data} | VARIANTS, "grid": {"buffer.size": [10, 50]}}
    before = arcl_tune.status(study).rows
    with without_ray():
        results = arcl_tune.sweep(SWEEP | more, name="s", root=tmp_path, report=False)
    assert results.counts == {"finished": 14} and results.rows[:6] == before
    assert len({row["finished_at"] for row in results.rows}) == 10
    row = next(row for row in results.rows if row["variant"] == "one_task")
    assert [sum(task) for task in row["buffer"]["offered"]] == [2 * 10 * 10]


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"fixed": SMALL | {"train.epochs": 3}}, "train.epochs: 2 -> 3"),
        ({"split": "test"}, "split: val -> test"),
    ],
)
def test_another_experiment_is_refused(swept, change, difference):
    with pytest.raises(InputError, match=difference):
        arcl_tune.sweep(SWEEP | change, name="s", root=swept.parent)


def test_an_evaluation_joins_the_rows_and_mlflow_and_is_not_repeated(swept, tmp_path):
    study = shutil.copytree(swept, tmp_path / "s")
    done = cli("evaluate", study, "--attack", "PGD", "--top", 1, "--images", 30, "--no-report")
    assert done.exit_code == 0 and "FAA under pgd" in done.stdout, done.output
    results, before = arcl_tune.status(study), arcl_tune.status(swept)
    attacked = [row for row in results.rows if row["attacks"]]
    assert attacked[0]["trial"] == before.best["trial"] and len(attacked) < 6
    assert all(
        old["metrics"].items() <= new["metrics"].items()
        for old, new in zip(before.rows, results.rows, strict=True)
    )
    table = list(csv.DictReader(io.StringIO(arcl_tune.export(study, "csv"))))
    assert {line["pgd_images"] for line in table} == {"30", ""}

    _, parents, children = mlflow_runs(tmp_path, "s")
    second = "val/class_il/pgd_faa"
    scores = sorted(run.data.metrics[second] for run in children if second in run.data.metrics)
    assert len(children) == 4 and scores == sorted(row["metrics"][second] for row in attacked[:2])
    assert fmean(scores) in [parent.data.metrics.get(second) for parent in parents]

    log = (study / "ray.log").read_text()
    assert arcl_tune.evaluate(study, "pgd", top=1, images=20, report=False).rows == results.rows
    assert (study / "ray.log").read_text() == log


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: arcl_tune.evaluate(s, "autoatack"), "did you mean autoattack"),
        (lambda s: arcl_tune.evaluate(s, "pgd", images=9), "give at least 10"),
        (lambda s: arcl_tune.evaluate(s, "pgd", top=0), "--top: 0 is out of range"),
        (lambda s: arcl_tune.evaluate(s, "pgd", overrides={"threat.eps": 0.1}), "only data.path"),
        (lambda s: arcl_tune.evaluate(s / "nowhere", "pgd"), "not a study folder"),
        (lambda s: arcl_tune.confirm(s, seeds=[1, 2]), r"chose its trials on the seeds \[1\]"),
        (lambda s: arcl_tune.confirm(s, name="s"), "holds another study"),
        (lambda s: arcl_tune.confirm(s, baseline={"raer.rho": 1}), "no run would read"),
    ],
)
def test_bad_requests_are_refused(swept, call, cause):
    with pytest.raises(InputError, match=cause):
        call(swept)
    assert [path.name for path in swept.parent.iterdir() if (path / "study.json").exists()] == ["s"]
