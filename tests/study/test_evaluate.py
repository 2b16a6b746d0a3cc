"""Attacks on stored runs, executed in this process."""

import json
from statistics import fmean

import numpy as np
import pytest
import torch
from pyautoattack.square import SquareAttack
from pytest import approx

import arcl_tune
from arcl_tune.core.attacks.scoring import stratified_rows
from arcl_tune.core.attacks.stages import Target
from arcl_tune.errors import InputError
from tests.study.helpers import FIVE_TASKS, STUDY, Bench, trained

SCENARIOS = ("class_il", "task_il")


def test_autoattack_is_no_weaker_than_pgd_and_the_worst_case_no_higher_than_either(
    tmp_path, monkeypatch
):
    def with_few_queries(*arguments, **options):  # core/test_strong_attacks.py has all 5,000
        return SquareAttack(*arguments, **options | {"n_queries": 100})

    monkeypatch.setattr("pyautoattack.autoattack.SquareAttack", with_few_queries)
    bench = trained(tmp_path, {"train.epochs": 10, "threat.eps": 0.15, "data.eval_per_class": 2})
    run = bench.attack("autoattack")
    assert list(run.attacks["autoattack"].broken["task_il"]) == [
        *("clean", "apgd-ce", "apgd-t", "fab-t", "square")
    ]
    for scenario in SCENARIOS:
        clean, robust, strong, worst = (
            run.metrics[f"val/{scenario}/{n}_faa"]
            for n in ("clean", "robust", "autoattack", "worst")
        )
        assert run.attacks["autoattack"].pgd_faa[scenario] == approx(robust)
        assert 0 < worst <= min(strong, robust) and strong <= robust + 0.5 < clean


@pytest.mark.parametrize(
    "values",
    [
        {"learner.name": "icarl", "data.class_order": "seed"},
        {"learner.name": "xder_rpc", "aflc.enabled": True, "ewc.enabled": True},
        {"learner.name": "joint", "defense.name": "lbgat"},
        {"data.tasks": 10, "data.eval_per_class": 1},
    ],
    ids=str,
)
def test_the_stored_model_is_the_one_that_was_scored(tmp_path, values):
    run = trained(tmp_path, values).attack("adaptive")
    for scenario in SCENARIOS:
        robust = run.metrics[f"val/{scenario}/robust_faa"]
        assert run.attacks["adaptive"].pgd_faa[scenario] == approx(robust)
        assert run.metrics[f"val/{scenario}/worst_faa"] <= robust + 1e-9


def test_an_interrupted_attack_repeats_no_step_and_ends_the_same(tmp_path, monkeypatch):
    unbroken, broken = (trained(tmp_path / name, FIVE_TASKS) for name in ("a", "b"))
    calls, breaks, stop_at = [], Target.breaks, None

    def counted(*arguments):
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        calls.append(1)
        return breaks(*arguments)

    monkeypatch.setattr(Target, "breaks", counted)
    expected, steps = unbroken.attack("pgd").metrics, len(calls)
    stop_at = steps + 3
    with pytest.raises(KeyboardInterrupt):
        broken.attack("pgd")
    assert not broken.folder.snapshot().runs[0][1].attacks
    stop_at = None
    assert broken.attack("pgd").metrics == expected and len(calls) == 2 * steps


def test_a_trial_has_an_attacks_mean_only_once_every_seed_had_the_same_images(tmp_path):
    bench = Bench(tmp_path, STUDY)
    for seed, images in ((0, 10), (1, 20)):
        bench.run(seed=seed)
        bench.attack("pgd", images, seed)
        assert not [
            name
            for name in bench.folder.snapshot().trials[0].means
            if "pgd" in name or "worst" in name
        ]
    bench.attack("pgd", 20, seed=0)
    bench.attack("adaptive", None, seed=0)
    metrics = bench.attack("adaptive", None, seed=1).metrics
    lowest = min(metrics[f"val/task_il/{name}_faa"] for name in ("adaptive", "robust"))
    assert metrics["val/task_il/worst_faa"] <= lowest
    assert "val/class_il/worst_faa" in bench.folder.snapshot().trials[0].means


def recounted(bench, images, *attacks):
    """The class-IL FAA on a set of images, from the files that list what each attack broke."""
    (benchmark,) = bench.benchmarks.values()
    labels, broken = benchmark.scored.labels, set()
    for name in ("training", *attacks):
        stages = json.loads(bench.file(f"attacks/{name}.json").read_text())["broken"]["class_il"]
        broken.update(*stages.values())
    rows = stratified_rows(labels, images)
    by_task = ([row not in broken for row in rows if labels[row] // 5 == t] for t in range(2))
    return 100 * fmean(map(fmean, by_task))


def test_a_worst_case_is_stated_only_over_the_images_that_all_its_attacks_had(tmp_path):
    bench, worst = trained(tmp_path, {"learner.name": "joint"}), "val/class_il/worst_faa"
    run = bench.attack("pgd", 20)
    assert worst not in run.metrics
    assert run.attacks["pgd"].worst_faa["class_il"] == approx(recounted(bench, 20, "pgd-20"))
    run = bench.attack("pgd")
    on_all, basis = run.metrics[worst], run.basis_of(worst)
    assert on_all == approx(recounted(bench, 40, "pgd-40"))
    run = bench.attack("adaptive", 10)
    on_ten = run.attacks["adaptive"].worst_faa["class_il"]
    assert on_ten == approx(recounted(bench, 10, "pgd-40", "adaptive-10")) and on_ten != on_all
    assert (run.metrics[worst], run.basis_of(worst)) == (on_all, basis)
    assert bench.folder.snapshot().trials[0].worst_under("adaptive", "class_il") == on_ten


@pytest.mark.parametrize("counts", [[40], [20], [40, 10]], ids=str)
def test_an_older_records_worst_case_is_kept_to_its_images(tmp_path, counts, monkeypatch):
    bench, worst = trained(tmp_path), "val/class_il/worst_faa"
    for name, images in zip(("pgd", "adaptive"), counts, strict=False):
        expected = bench.attack(name, images)
    record = json.loads(bench.file("run.json").read_text())
    for scenario in SCENARIOS:
        lowest = min(done["worst_faa"][scenario] for done in record["attacks"].values())
        record["metrics"][f"val/{scenario}/worst_faa"] = lowest
    for done in record["attacks"].values():
        del done["worst_faa"]
    bench.file("run.json").write_text(json.dumps(record))
    opened = bench.folder.snapshot().runs[0][1]
    assert (worst in opened.metrics) == (counts == [40])
    assert bool(opened.attacks["pgd"].worst_faa) == (len(counts) == 1)
    monkeypatch.delattr(Target, "breaks")  # nothing is attacked again
    again = bench.attack("pgd", 20)
    assert again.metrics == expected.metrics and not again.attack_errors
    assert again.attacks["pgd"].worst_faa == expected.attacks["pgd"].worst_faa


def test_a_wrong_model_fails_the_attack_and_costs_the_run_nothing(tmp_path):
    bench = trained(tmp_path)
    before, whole = bench.folder.snapshot().runs[0][1], bench.file("final.pt").read_bytes()
    state = torch.load(bench.file("final.pt"))
    state["network"]["head.weight"].neg_()
    torch.save(state, bench.file("final.pt"))
    run = bench.attack("pgd")
    assert "the stored model has a clean FAA of" in run.attack_errors["pgd"]
    assert (run.status, run.metrics) == ("finished", before.metrics)
    bench.file("final.pt").write_bytes(whole)
    assert not bench.attack("pgd").attack_errors


def test_other_data_is_refused(tmp_path):
    pixels, labels = np.random.default_rng(0).random((40, 8, 8)), np.arange(40) % 10
    for name, x in (("own", pixels), ("other", pixels[::-1])):
        np.savez(name, x_train=x, y_train=labels, x_test=x, y_test=labels)
    study = trained(tmp_path, {"data.name": "npz", "data.path": "own.npz"}).folder.path
    (tmp_path / "own.npz").unlink()
    with pytest.raises(InputError, match=r"add --set data\.path=PATH"):
        arcl_tune.evaluate(study, "pgd")
    with pytest.raises(InputError, match="not what trial 0 was trained"):
        arcl_tune.evaluate(study, "pgd", overrides={"data.path": "other.npz"})
