"""Searches with variants or constraints, on the real trial queue with planted results."""

from statistics import fmean

import numpy as np
import pytest

import arcl_tune
from arcl_tune.config.study_file import Options, load_any, load_search, load_train
from arcl_tune.errors import InputError
from arcl_tune.study.search.halving import verdict
from arcl_tune.study.search.proposals import propose
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.search.trial_scores import TrialScores
from arcl_tune.study.store.records import RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Trial
from tests.study.helpers import SMALL, Bench, drive

pytestmark = pytest.mark.usefixtures("unmirrored")

CLEAN, ROBUST = "val/class_il/clean_faa", "val/class_il/robust_faa"
RATE = {"train.lr": {"low": 0.01, "high": 1}}
TRADES = {"defense.name": "trades"}
METHODS = {
    "fixed": SMALL,
    "variants": {"at": {}, "trades": TRADES, "set": TRADES | {"defense.beta": 6}},
    "space": RATE | {"defense.beta": {"low": 1, "high": 10}},
    "start": [{"defense.beta": 2}],
    "sampler": {"name": "tpe", "startup_trials": 2},
    "trials": 5,
    "seeds": [0, 1],
}
BOUNDED = {"space": RATE, "objective": ROBUST, "constraints": {CLEAN: {"min": 60}}}


def score(trial, seed):
    optimum = 0.8 if trial.settings["defense.name"] == "at" else 0.2
    return 70 - 50 * abs(trial.settings["train.lr"] - optimum) + seed


def searched(root, study, slots=1, order=0):
    folder = Bench(root, study, points=[]).folder
    return drive(folder, slots, score, order), folder.snapshot()


def points(snapshot):
    return [trial.record.params for trial in snapshot.trials]


@pytest.mark.parametrize("stopping", ["none", "seeds"])
def test_each_variant_is_tuned_as_it_would_be_alone(tmp_path, stopping):
    study = METHODS | {"stopping": stopping}
    together = searched(tmp_path, study)[1].searches()
    spaces = {"at": RATE, "trades": METHODS["space"], "set": RATE}
    for name, own in METHODS["variants"].items():
        start = METHODS["start"] if name == "trades" else []
        file = study | {"variants": {}, "fixed": SMALL | own, "space": spaces[name], "start": start}
        alone = searched(tmp_path / name, file)[1]
        assert points(together[name]) == points(alone) and len(alone.trials) == 5
        assert together[name].counts == alone.counts


def test_variants_share_the_machine_and_timing_changes_no_trial(tmp_path):
    queue = TrialQueue((folder := Bench(tmp_path, METHODS, points=[]).folder), slots=6)
    started = [queue.start_next() for _ in range(6)]
    assert {folder.read_trial(number).variant for number, _ in started} == {"at", "trades", "set"}
    first, second = (searched(tmp_path / str(order), METHODS, 6, order) for order in (1, 2))
    assert first[0] != second[0] and points(first[1]) == points(second[1])


def test_an_added_variant_catches_up_and_a_plain_search_becomes_a_variant(tmp_path):
    searched(tmp_path, METHODS | {"variants": {}, "space": RATE, "start": []})
    trained, snapshot = searched(tmp_path, METHODS)
    assert len(trained) == 20 and snapshot.is_complete
    assert [trial.record.number for trial in snapshot.searches()["at"].trials] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("stopping", ["none", "seeds"])
def test_variants_that_reach_the_same_settings_train_them_once(tmp_path, stopping):
    variants = {"free": {}, "also": {}, "untuned": {"train.lr": 0.1}}
    space = {"train.lr": [0.1, 0.3, 0.5, 0.7]}
    study = METHODS | {"variants": variants, "space": space, "start": [], "stopping": stopping}
    trained, snapshot = searched(tmp_path, study, slots=5)
    assert len(trained) == 8 and snapshot.counts == {"finished": 18}


@pytest.mark.parametrize("in_one_edit", [True, False])
def test_a_renamed_variant_keeps_its_dropped_trials(tmp_path, in_one_edit):
    study = METHODS | {"variants": {"old": {}}, "space": {"train.lr": [0.1, 0.2]}, "start": []}
    searched(tmp_path, study)
    study |= {"variants": {"new": {}}}
    if not in_one_edit:
        searched(tmp_path, study)
    snapshot = searched(tmp_path, study | {"space": {"train.lr": [0.3]}})[1]
    assert len(snapshot.searches()["new"].dropped) == 2
    assert all("is not in the space" in reason for reason in snapshot.study.dropped.values())


def test_a_variant_is_renamed_although_its_name_is_used_again(tmp_path):
    study = METHODS | {"variants": {"ours": {}}, "space": RATE, "start": []}
    before = points(searched(tmp_path, study)[1])
    trained, snapshot = searched(tmp_path, study | {"variants": {"v1": {}, "ours": TRADES}})
    assert len(trained) == 10 and points(snapshot.searches()["v1"]) == before


def outcome(params, clean, robust, status="finished"):
    metrics = {CLEAN: clean, ROBUST: robust} if status == "finished" else {}
    run = RunRecord(seed=0, split="val", settings={}, status=status, metrics=metrics)
    return Trial(TrialRecord(number=0, params=params, settings={}, fingerprint=""), [run])


@pytest.mark.parametrize("sampler", ["gp", "tpe", "nsga2"])
def test_the_sampler_steers_to_the_feasible_side_of_a_trade_off(sampler):
    def late_rates(constraints, seed):
        study = BOUNDED | {"constraints": constraints, "sampler": {"name": sampler, "seed": seed}}
        spec, trials = load_search(study | {"start": [{"train.lr": 0.01}]}, Options()), []
        for number in range(12):
            rate = (params := propose(spec, trials, known=number))["train.lr"]
            status = "diverged" if rate == 0.01 else "finished"
            trials.append(
                TrialScores.of(outcome(params, 100 - 100 * rate, 50 * rate, status), spec)
            )
        return fmean(trial.params["train.lr"] for trial in trials[6:])

    seeds = range(1 if sampler == "gp" else 6)
    bounded, free = (fmean(late_rates(c, s) for s in seeds) for c in (BOUNDED["constraints"], {}))
    assert bounded < 0.5 and free > 0.65  # the best feasible rate is 0.4


def test_halving_puts_feasible_trials_first():
    spec = load_search(BOUNDED | {"stopping": "seeds", "seeds": [0, 1]}, Options())

    def after_one_seed(clean, robust):
        tables = np.array([[robust]]), 1, np.array([[60 - clean]])
        return TrialScores({}, ["finished", "unfinished"], *tables)

    assert verdict(spec, after_one_seed(60, 10), [after_one_seed(59, 50)]) == "train"
    assert verdict(spec, after_one_seed(59, 50), [after_one_seed(60, 10)]) == "prune"
    assert verdict(spec, after_one_seed(70, 10), [after_one_seed(61, 11)]) == "prune"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"constraints": {CLEAN: 40}}, r"takes min, max or both"),
        ({"constraints": {CLEAN: {}}}, r"takes min, max or both"),
        ({"constraints": {CLEAN: {"minimum": 40}}}, "did you mean min"),
        ({"constraints": {CLEAN: {"min": 50, "max": 40}}}, r"min \(50\) must not be above"),
        ({"constraints": {CLEAN: {"min": 400}}}, "400 is out of range"),
        ({"constraints": {"test/class_il/clean_faa": {"min": 4}}}, "never reads the test split"),
        ({"constraints": {"val/class_il/clean_fa": {"min": 4}}}, f"did you mean {CLEAN}"),
        (
            {
                "constraints": {"val/class_il/clean_forgetting": {"max": 4}},
                "fixed": {"data.tasks": 1},
            },
            "needs at least two tasks",
        ),
        ({"variants": {"a": {"train.lr": 0.1}}}, "every variant sets this itself"),
        ({"variants": {"a": {}}, "space": {"defense.beta": [1, 2]}}, "no run would read"),
        (
            {
                "variants": {"a": {}, "b": TRADES | {"defense.beta": 1}},
                "space": {"defense.beta": [2]},
            },
            "no run would read",
        ),
        (
            {
                "variants": {"a": {"learner.name": "flair"}},
                "space": {"defense.name": ["at", "trades"]},
            },
            "in the variant a, learner flair cannot take",
        ),
        ({"variants": {"a": {}, "b": {"threat.eps": 0.01}}}, "variants could not be compared"),
        ({"variants": {"a": {}, "b": {"data.class_order": "seed"}}}, "could not be compared"),
        ({"grid": {"buffer.size": [1]}}, "belongs to a sweep"),
    ],
)
def test_bad_files_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        load_any(BOUNDED | change, Options())


def test_train_says_when_its_run_is_none_of_the_variants(caplog):
    load_train(METHODS, Options())
    assert not caplog.text
    load_train({"variants": {"trades": TRADES}}, Options())
    assert "none of the variants" in caplog.text


def test_a_sweep_takes_no_constraints():
    with pytest.raises(InputError, match="constraints: this key belongs to a search"):
        arcl_tune.sweep({"grid": {"train.lr": [0.1]}, "constraints": BOUNDED["constraints"]})
