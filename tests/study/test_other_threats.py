"""`evaluate` under other threats, with the attacks executed in this process."""

import csv
import io
import json
import shutil
from contextlib import nullcontext
from statistics import fmean, stdev

import numpy as np
import pytest
from pytest import approx

import arcl_tune
from arcl_tune.core.attacks.stages import Target
from arcl_tune.errors import InputError
from arcl_tune.study.runs.attack import AttackRunner
from arcl_tune.study.search.work_queue import AttackQueue
from arcl_tune.study.setup.sharing import Donors
from arcl_tune.study.store.folder import StudyFolder
from tests.study.helpers import CPU, SMALL, Bench, cli, trained

OWN_EPS = SMALL["threat.eps"]
STUDY = {
    "name": "s",
    "fixed": SMALL | {"learner.name": "joint", "train.epochs": 8},
    "space": {"train.lr": [0.1]},
    "seeds": [0, 1],
}
POINTS = [{"train.lr": 0.1}]


@pytest.fixture(autouse=True)
def attacked(monkeypatch):
    """The PGD of every step that was taken. No Ray is started, and MLflow is left out."""
    steps, breaks = [], Target.breaks

    def counted(target, *arguments):
        steps.append(target.pgd)
        return breaks(target, *arguments)

    def attack(launch, listener):
        folder = StudyFolder(launch.study_path)
        queue = AttackQueue(folder, launch.attack)
        while run := queue.start_next():
            runner = AttackRunner(folder, folder.read_trial(run[0]), run[1], launch.attack)
            queue.end(*run, runner.execute(launch.benchmarks, CPU, {}))

    monkeypatch.setattr(Target, "breaks", counted)
    monkeypatch.setattr("arcl_tune.api.evaluate.run_on_ray", attack)
    monkeypatch.setattr("arcl_tune.api.evaluate.observed", lambda *_: nullcontext())
    return steps


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("original"), STUDY, POINTS)
    for seed in STUDY["seeds"]:
        bench.run(seed=seed)
    return bench.folder.path


@pytest.fixture
def study(original, tmp_path):
    return shutil.copytree(original, tmp_path / "s")


def evaluate(study, *attack, **options):
    return arcl_tune.evaluate(study, *attack, progress=False, report=False, **options)


def scores(row, scenario="class_il"):
    return {each["eps"]: each["faa"] for each in row["robustness"] if each["scenario"] == scenario}


def test_accuracy_falls_as_eps_grows_and_the_runs_own_scores_stay(study, attacked):
    before = arcl_tune.status(study).rows
    rows = evaluate(study, eps="0.3, 4/255,0,0.1").rows
    for row, old in zip(rows, before, strict=True):
        assert (old["robustness"], row["metrics"], row["attacks"]) == ([], old["metrics"], {})
        faa, own = scores(row), row["metrics"]["val/class_il/robust_faa"]
        assert list(faa) == [0, 4 / 255, 0.1, 0.3]
        assert row["metrics"]["val/class_il/clean_faa"] == faa[0] >= faa[4 / 255] >= own
        assert own > faa[0.1] > faa[0.3]
    described = {"attack": "pgd", "norm": "linf", "eps": 0.3, "steps": 20, "images": 40}
    assert rows[1]["robustness"][-2] == described | {"scenario": "class_il", "faa": faa[0.3]}
    assert {(pgd.step_size / pgd.eps, pgd.steps) for pgd in attacked} == {(0.25, 20)}
    attacked.clear()
    assert evaluate(study, "pgd", eps=[0.1, "4/255"], images=20).rows == rows and not attacked
    flat = list(csv.DictReader(io.StringIO(cli("export", study, "--format", "csv").stdout)))
    assert float(flat[1]["robustness/pgd_20/linf/0.1/class_il/faa"]) == faa[0.1]


def test_only_the_runs_own_threat_counts_towards_its_worst_case(study, attacked):
    worst = "val/class_il/worst_faa"
    assert worst not in evaluate(study, norm="l2", eps=OWN_EPS).rows[0]["metrics"]
    usual = evaluate(study, eps=[OWN_EPS, 0.3]).rows[0]
    assert usual["metrics"][worst] > scores(usual)[0.3]
    attacked.clear()
    row = evaluate(study, steps=50).rows[0]
    assert {(pgd.steps, pgd.eps) for pgd in attacked} == {(50, OWN_EPS)}
    assert attacked[0].step_size == approx(5 * OWN_EPS / 50)
    assert row["metrics"] | {worst: 0} == usual["metrics"] | {worst: 0}
    assert row["attacks"]["pgd"]["finished_at"] == usual["attacks"]["pgd"]["finished_at"]
    assert {each["steps"] for each in row["robustness"]} == {20, 50}


def test_a_stronger_attack_with_more_steps_lowers_the_worst_case(study, monkeypatch):
    monkeypatch.setattr(Target, "breaks", lambda self, stage, images, labels, seed: labels >= 0)
    metrics = evaluate(study, steps=100).rows[0]["metrics"]
    assert metrics["val/class_il/worst_faa"] == 0 < metrics["val/class_il/robust_faa"]
    assert "val/class_il/pgd_faa" not in metrics


def test_another_norm_without_eps_takes_the_presets_radius_for_it(study, attacked):
    assert list(scores(evaluate(study, norm="L2").rows[0])) == [128 / 255]
    assert {(pgd.norm, pgd.eps) for pgd in attacked} == {("l2", 128 / 255)}
    assert list(evaluate(study, norm="linf").rows[0]["attacks"]) == ["pgd"]


def test_an_interrupted_series_repeats_no_step(study, original, attacked, monkeypatch, tmp_path):
    expected = evaluate(shutil.copytree(original, tmp_path / "whole"), eps=[0.02, 0.1]).rows
    steps, breaks = len(attacked), Target.breaks

    def interrupted(*arguments):
        if len(attacked) == steps + 4:  # within the second ε
            raise KeyboardInterrupt
        return breaks(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Target, "breaks", interrupted)
        evaluate(study, eps=[0.02, 0.1])
    assert list(scores(arcl_tune.status(study).rows[0])) == [0.02]
    rows = evaluate(study, eps=[0.02, 0.1]).rows
    assert list(map(scores, rows)) == list(map(scores, expected)) and len(attacked) == 2 * steps


def test_a_failure_at_one_eps_spares_the_others_and_fails_only_its_command(study, monkeypatch):
    breaks = Target.breaks

    def failing(target, *arguments):
        assert target.pgd.eps != 0.02, "planted"
        return breaks(target, *arguments)

    monkeypatch.setattr(Target, "breaks", failing)
    done = cli("evaluate", study, "--eps", "0.02,0.1")
    assert done.exit_code == 1 and "pgd_linf_0.02: AssertionError: planted" in done.output
    done = cli("evaluate", study, "--eps", "0.1")
    faa = [scores(row)[0.1] for row in arcl_tune.status(study).rows]
    assert done.exit_code == 0 and "FAA under PGD-20 in the L∞ norm, on 40" in done.output
    assert f"{fmean(faa):.1f}±{stdev(faa):.1f}" in done.output


def test_the_report_keeps_each_set_of_images_to_its_own_curve(study):
    evaluate(study, eps=[0.1, 0.2], images=20)
    rows = evaluate(study, eps=0.2).rows
    report = arcl_tune.report(study).parent
    on_some, on_all = json.loads((report / "answer.json").read_text())["robustness"]
    assert (on_some["images"], on_all["images"]) == (20, 40)
    assert [point["eps"] for point in on_some["points"]] == [0, OWN_EPS, 0.1]
    by_seed = [
        *([row["metrics"][f"val/class_il/{k}_faa"] for row in rows] for k in ("clean", "robust")),
        [scores(row)[0.2] for row in rows],
    ]
    assert [point["faa"]["class_il"] for point in on_all["points"]] == [
        approx({"mean": fmean(faa), "sd": stdev(faa)}) for faa in by_seed
    ]
    assert on_some["points"][0]["faa"] != on_all["points"][0]["faa"]
    assert (report / "figures/robustness_linf_pgd_20_20.pdf").exists()
    assert r"L$\infty$ & 0.1 & 20" in (report / "tables/robustness.tex").read_text()


def test_a_run_is_shared_with_its_other_threats_unless_those_were_deleted(study, tmp_path):
    rows = evaluate(study, eps=0.1).rows
    taker = Bench(tmp_path, STUDY | {"name": "taker"}, POINTS).folder
    trial = taker.read_trial(0)
    shutil.rmtree(StudyFolder(study).run_folder(trial, 1) / "attacks")
    assert Donors(taker).take_all([(trial, 0), (trial, 1)]) == {"s": 2}
    taken = arcl_tune.status(taker.path).rows
    assert [row["robustness"] for row in taken] == [rows[0]["robustness"], []]
    assert (taker.run_folder(trial, 0) / "attacks/pgd_linf_0.1-40.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give --attack"),
        ({"eps": "4/255,8"}, r"--eps: .* did you mean 8/255\?"),
        ({"eps": "0.1,,0.2"}, "--eps: .*no value"),
        ({"eps": []}, "--eps: the list is empty"),
        ({"eps": -0.1}, "--eps: -0.1 is out of range"),
        ({"norm": "l1"}, "--norm: unknown value"),
        ({"steps": 0}, "--steps: 0 is out of range"),
        ({"attack": "autoattack", "steps": 50}, "--steps: autoattack has its own"),
        ({"attack": "rays", "norm": "l2"}, "RayS has no L2 form"),
    ],
)
def test_a_threat_without_meaning_is_refused(original, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(original, **options)


def test_a_run_under_l2_with_unequal_tasks_is_attacked_as_it_was_scored(tmp_path, attacked):
    bench = trained(tmp_path, {"threat.norm": "l2", "threat.eps": 0.3, "data.tasks": "6,3,1"})
    with pytest.raises(InputError, match="RayS has no L2 form"):
        evaluate(bench.folder.path, "rays")
    (row,) = evaluate(bench.folder.path, eps=[0, 0.3, 1.5]).rows
    assert {pgd.norm for pgd in attacked} == {"l2"}
    assert row["attacks"]["pgd"]["task_images"] == [24, 12, 4]
    for scenario in ("class_il", "task_il"):
        clean, robust = (row["matrices"][f"val/{scenario}/{k}"][-1] for k in ("clean", "robust"))
        assert scores(row, scenario)[0] == approx(np.average(clean, weights=[6, 3, 1]))
        assert scores(row, scenario)[0] != approx(fmean(clean))
        own = row["attacks"]["pgd"]["pgd_faa"][scenario]
        assert own == approx(np.average(robust, weights=[6, 3, 1]))
