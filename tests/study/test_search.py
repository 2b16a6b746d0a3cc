"""Whole searches, on real Ray, Optuna and MLflow."""

import csv
import io
import json
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from pytest import approx

import arcl_tune
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.errors import InputError
from tests.study.helpers import (
    OBJECTIVE,
    SMALL,
    STUDY,
    TWO_SLOTS,
    cli,
    cli_process,
    digits_file,
    finished_at,
    mlflow_runs,
    with_fixed,
    without_mlflow,
    without_ray,
    write_study_file,
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """One search, in a process of its own, which also makes its own MLflow store."""
    root = tmp_path_factory.mktemp("search") / "é [b]r?%20t"
    study = with_fixed(digits_file(root.parent / "digits.npz"))
    file = write_study_file(root.parent / "small.yaml", study)
    process = cli_process("search", file, "--root", root, "--no-report", variables=TWO_SLOTS)
    assert process.returncode == 0, process.stderr
    rows = json.loads(cli("export", root / "small", "--format", "json").stdout)
    return SimpleNamespace(root=root, study=root / "small", file=file, process=process, rows=rows)


def suggested(process, name):
    return shlex.split(re.search(rf"^  arcl-tune {name} .*", process.stdout, re.M)[0])


def test_every_trial_runs_on_every_seed(unbroken):
    rows = unbroken.rows
    assert [(r["trial"], r["seed"]) for r in rows] == [(t, s) for t in range(5) for s in (0, 1)]
    assert rows[0]["params"] == {"aflc.alpha": 3.5}
    assert len({row["params"]["aflc.alpha"] for row in rows}) == 5
    assert len({json.dumps(row["matrices"]) for row in rows}) > 5
    for row in rows:
        matrix = row["matrices"]["val/class_il/robust"]
        assert row["status"] == "finished" and list(map(len, matrix)) == [1, 2]
        assert row["metrics"]["val/class_il/robust_faa"] == approx(sum(matrix[-1]) / 2)
        assert sum(row["buffer"]["held"][-1]) == 20
    table = list(
        csv.DictReader(io.StringIO(cli("export", unbroken.study, "--format", "csv").stdout))
    )
    assert [float(line[OBJECTIVE]) for line in table] == [r["metrics"][OBJECTIVE] for r in rows]


@without_mlflow()
def test_the_summary_names_the_best_trial_and_its_commands_work(unbroken):
    means = [
        fmean(r["metrics"][OBJECTIVE] for r in unbroken.rows[t : t + 2]) for t in range(0, 10, 2)
    ]
    lines = unbroken.process.stdout.splitlines()
    leader = next(line.split() for line in lines if "aflc.alpha=" in line)
    assert int(leader[0]) == means.index(max(means))
    assert leader[2].startswith(f"{max(means):.1f}±")
    assert "ETA" in unbroken.process.stderr and len(unbroken.process.stderr.splitlines()) <= 16

    command = suggested(unbroken.process, "confirm")
    with without_ray():  # a confirmation is a sweep on the test split, as in test_sweep.py
        done = cli(*command[1:], "--top", 1, "--baseline", "aflc.enabled=false")
    assert done.exit_code == 0, done.output
    confirmed = arcl_tune.status(unbroken.root / "small-confirm").rows
    variants = ("baseline", f"trial_{leader[0]}")
    assert [(r["variant"], r["seed"]) for r in confirmed] == [
        (v, s) for v in variants for s in (2, 3, 4)
    ]
    assert all(name.startswith("test/") for row in confirmed for name in row["metrics"])
    assert confirmed[0]["settings"]["aflc.enabled"] is False
    searched = unbroken.rows[2 * int(leader[0])]["settings"]
    only_on_val = {"data.val_fraction": 0.25, "data.validation": "auto"}
    assert confirmed[3]["settings"] | only_on_val == searched

    by_hand = {"data.name": "npz", "data.path": searched["data.path"], "aflc.enabled": False}
    alone = arcl_tune.train(overrides=SMALL | by_hand, seed=2, split="test")
    assert alone.rows[0]["matrices"] == confirmed[0]["matrices"]

    command = suggested(done, "train")
    assert arcl_tune.train(command[2]).rows[0]["matrices"] == confirmed[3]["matrices"]
    assert load_sweep(command[2], Options()).seeds == [2, 3, 4]
    assert arcl_tune.status(unbroken.study).rows == unbroken.rows
    assert "small-confirm" in (unbroken.study / "report" / "index.html").read_text()


@without_mlflow()
def test_train_reproduces_a_row_of_the_search(unbroken):
    row = unbroken.rows[-1]
    results = arcl_tune.train(unbroken.file, overrides=row["params"], seed=1, device="cpu")
    assert results.rows[0]["matrices"] == row["matrices"]


@without_mlflow()
def test_scrambling_the_test_split_changes_no_proposal_and_no_ranking(unbroken, tmp_path):
    scrambled = with_fixed(digits_file(tmp_path / "other.npz", scramble_test_labels=True))
    with without_ray(slots=2):
        ours, theirs = arcl_tune.search(scrambled, report=False), arcl_tune.status(unbroken.study)
    outcomes = [
        ([(r["params"], r["metrics"]) for r in each.rows], [t.record.number for t in each.ranked])
        for each in (ours, theirs)
    ]
    assert outcomes[0] == outcomes[1] and len(ours.ranked) == STUDY["trials"]
    longer = {"overrides": {"train.epochs": 8}, "split": "test", "progress": False}
    true_score, scrambled_score = (
        arcl_tune.train(study, **longer).best["metrics"]["test/task_il/clean_faa"]
        for study in (unbroken.file, scrambled)
    )
    assert true_score > scrambled_score + 15  # so the scrambling would have shown


def test_mlflow_holds_each_run_under_its_trial(unbroken):
    client, parents, children = mlflow_runs(unbroken.root, "small")
    assert (len(parents), len(children)) == (5, 10)
    assert (unbroken.root / "mlflow.db").stat().st_size > 0
    rows = {(str(row["trial"]), str(row["seed"])): row for row in unbroken.rows}
    for child in children:
        tags, params = child.data.tags, child.data.params
        row = rows[tags["trial"], tags["seed"]]
        assert child.info.status == "FINISHED"
        assert row["metrics"].items() <= child.data.metrics.items()
        assert float(params["aflc.alpha"]) == row["params"]["aflc.alpha"]
        assert (params["threat.eps"], params["train.precision"]) == ("0.05", "float32")
        assert tags["device"] and tags["commit"] and tags["version.torch"]
        assert client.get_run(tags["mlflow.parentRunId"]).data.tags["trial"] == tags["trial"]
    saved = client.download_artifacts(child.info.run_id, "matrices.json", ".")
    assert json.loads(Path(saved).read_text()) == row["matrices"]
    for parent in parents:
        scores = [rows[parent.data.tags["trial"], seed]["metrics"][OBJECTIVE] for seed in "01"]
        assert parent.data.metrics[OBJECTIVE] == approx(fmean(scores))


def test_a_copied_study_is_extended_without_repeating_a_run(unbroken, tmp_path):
    study = shutil.copytree(unbroken.study, tmp_path / "small")
    before, log = finished_at(study), (study / "ray.log").read_text()
    assert arcl_tune.search(unbroken.file, root=tmp_path, report=False).is_complete
    assert (study / "ray.log").read_text() == log  # with nothing to do, Ray is not started
    with without_ray():  # the next test extends a search on Ray
        results = arcl_tune.search(
            unbroken.file, root=tmp_path, trials=6, seeds=[0, 1, 2], report=False
        )
    assert results.counts == {"finished": 18} and before.items() <= finished_at(study).items()
    _, parents, children = mlflow_runs(tmp_path, "small")
    assert len(children) == 18
    best = max(parent.data.metrics[OBJECTIVE] for parent in parents)
    assert best == approx(results.runs.groupby("trial")[OBJECTIVE].mean().max())
    assert best == results.trials[OBJECTIVE][0] == results.best["metrics"][OBJECTIVE]


def test_a_search_is_extended_on_ray_and_goes_on_after_a_diverged_run(monkeypatch):
    # With so few turns, a second Tuner ends the study.
    monkeypatch.setattr("arcl_tune.study.ray.launch.TURNS_PER_TUNER", 5)
    study = {
        "fixed": SMALL,
        "space": {"train.lr": [0.1, 1e20], "buffer.size": [10, 100]},
        "objective": ["val/class_il/clean_faa", "val/class_il/robust_faa"],
        "sampler": "nsga2",
        "start": [{"train.lr": 0.1, "buffer.size": 10}],
    }
    with without_ray():
        before = finished_at(arcl_tune.search(study, trials=1, seeds=[0], report=False).path)
    environment = dict(os.environ)
    results = arcl_tune.search(study, seeds=[0, 1], progress=False, report=False)
    assert results.is_complete and results.counts == {"finished": 4, "diverged": 4}
    assert before and before.items() < finished_at(results.path).items()
    assert len(mlflow_runs(results.path.parent, results.path.name)[2]) == 8
    assert set(results.runs.query("status == 'diverged'")["train.lr"]) == {1e20}
    assert {point["params"]["train.lr"] for point in results.pareto_front} == {0.1}
    assert all(name.startswith("MLFLOW") for name, _ in os.environ.items() - environment.items())
    summary = cli("status", results.path).stdout
    assert "holds only 4" in summary and "diverged: the loss" in summary
    by_size = summary.partition("Best trial at each buffer size")[2]
    assert by_size.index("buffer.size=10 ") < by_size.index("buffer.size=100")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")
@without_mlflow()
def test_a_gpu_that_torch_cannot_use_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # too long for Ray's sockets
    Path("trainables.py").write_text("raise ImportError('the user has a module of this name')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", None)  # so that it reads TMPDIR again
    with pytest.raises(InputError, match="To use the CPU instead, give --gpus 0"):
        cli("search", write_study_file(tmp_path / "small.yaml"), "--gpus=1")
