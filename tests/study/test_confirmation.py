"""A confirmation compares what it says it does, and its test scores choose nothing."""

import shutil
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.datasets import load_digits

import arcl_tune
from arcl_tune.analysis import selection
from arcl_tune.analysis.choices import choices_of
from arcl_tune.analysis.report.sections import diagnostics
from arcl_tune.api.confirm import trials_to_confirm
from arcl_tune.api.diagnose import runs_to_diagnose
from arcl_tune.config.study_file import Options, load_train
from arcl_tune.errors import InputError
from arcl_tune.study.confirm import sweep as confirmation
from arcl_tune.study.confirm.best_file import best_file
from arcl_tune.study.confirm.inputs import refuse_changed_inputs
from arcl_tune.study.store.diagnosis import Diagnosis
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.snapshot import Trial
from tests.study.helpers import (
    OBJECTIVE,
    SMALL,
    STUDY,
    UNDEFENDED,
    Bench,
    diagnose_without_report,
    without_ray,
)

pytestmark = pytest.mark.usefixtures("unmirrored")

SEARCH = {
    "name": "small",
    "fixed": STUDY["fixed"] | {"aflc.future": "zero"},
    "space": {"buffer.size": [20, 200], "train.lr": [0.001, 0.2], **STUDY["space"]},
    "trials": 14,
    "seeds": [4],
}
LOSER = {"buffer.size": 20, "train.lr": 0.001, "aflc.alpha": 7.0}
WINNER = {"buffer.size": 200, "train.lr": 0.2, "aflc.alpha": 0.5}


def test_data_that_changed_in_place_confirms_nothing(tmp_path):
    x, y = load_digits().images / 16, load_digits().target
    np.savez("own", x_train=x, y_train=y, x_test=x, y_test=y)
    fixed = STUDY["fixed"] | {"data.name": "npz", "data.path": str(tmp_path / "own.npz")}
    bench = Bench(tmp_path, STUDY | {"fixed": fixed, "seeds": [0]})
    bench.run()
    snapshot = bench.folder.snapshot()
    refuse_changed_inputs(snapshot.study.spec, *confirming(snapshot, top=1))
    np.savez("own", x_train=1 - x, y_train=y, x_test=x, y_test=y)
    with pytest.raises(InputError, match=r"own\.npz.* has changed since trial 0"):
        arcl_tune.confirm(bench.folder.path)
    assert not (tmp_path / "small-confirm").exists()


PLUGIN = """
from torch import nn

def net(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, WIDTH))
"""


def test_a_choice_made_under_other_code_is_confirmed_only_when_asked_for(tmp_path):
    def confirm(**options):
        found = arcl_tune.confirm("study", seeds=[5], progress=False, report=False, **options)
        (choice,) = choices_of(found.snapshot)
        return choice.changed_code, found.rows[0]["finished_at"]

    plugin = tmp_path / "confirmed_net.py"
    plugin.write_text(PLUGIN.replace("WIDTH", "8"))
    fixed = UNDEFENDED | {"backbone.name": "confirmed_net:net"}
    study = {"fixed": fixed, "space": {"train.lr": [0.1]}, "seeds": [0]}
    search = partial(arcl_tune.search, study, root=".", progress=False, report=False)
    with without_ray():
        search()
        is_marked, first = confirm()
        assert not is_marked
        plugin.write_text(PLUGIN.replace("WIDTH", "16"))
        with pytest.raises(InputError, match=r"(?s)confirmed_net\.py.*search again with --retrain"):
            confirm()
        assert confirm(keep_runs=True) == confirm() == (True, first)
        is_marked, second = confirm(retrain=True)
        assert is_marked and second != first
        search(retrain=True)
        assert confirm() == (False, second)


def confirming(snapshot, top=1, earlier=None, preset="quick", overrides=None, **options):
    records = selection.records_of(snapshot, trials_to_confirm(snapshot, top), False, earlier)
    given = Options(preset, overrides, name="confirm")
    spec = confirmation.confirming_study(snapshot, records, earlier, given, **options)
    return spec, confirmation.trials_of(snapshot, records)


def settings(spec, variant):
    return spec.resolve(spec.variants[variant])


def on_test(values):
    return {key: value for key, value in values.items() if key != "data.val_fraction"}


def without_aflc(values):
    return {k: v for k, v in values.items() if not k.startswith("aflc.")} | {"aflc.enabled": False}


def overtaken(snapshot):
    """The same search before its winner had finished."""
    return replace(snapshot, trials=snapshot.trials[:1])


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A search that was stopped after 2 of its 14 trials, of which trial 1 is the better."""
    bench = Bench(
        tmp_path_factory.mktemp("stopped"), SEARCH, [LOSER, WINNER, LOSER | {"aflc.alpha": 6.0}]
    )
    loser, winner = bench.run(0, seed=4), bench.run(1, seed=4)
    assert winner.metrics[OBJECTIVE] > loser.metrics[OBJECTIVE]
    return bench.folder


@pytest.fixture
def snapshot(stopped):
    return stopped.snapshot()


@pytest.fixture
def search(stopped, tmp_path):
    return StudyFolder(shutil.copytree(stopped.path, tmp_path / "small"))


@pytest.fixture(scope="module")
def confirmed(stopped):
    options = {"top": 2, "baseline": {"aflc.enabled": False}, "seeds": [5]}
    with without_ray():  # test_search.py confirms a search on Ray
        return arcl_tune.confirm(stopped.path, **options, progress=False, report=False)


def test_the_baseline_scores_what_the_winner_does_with_that_one_change(confirmed):
    rows = {row["variant"]: row for row in confirmed.rows}
    assert list(rows) == ["baseline", "trial_1", "trial_0"]
    by_hand = SMALL | {"buffer.size": 200, "train.lr": 0.2, "aflc.enabled": False}
    alone = arcl_tune.train(overrides=by_hand, seed=5, split="test", progress=False)
    assert rows["baseline"]["matrices"] == alone.rows[0]["matrices"] != rows["trial_1"]["matrices"]
    assert rows["baseline"]["settings"] == without_aflc(rows["trial_1"]["settings"])


@pytest.mark.parametrize("change", [{"train.lr": "3e-2"}, {"train": {"lr": 0.03}}])
def test_a_baseline_may_change_a_searched_setting(snapshot, change):
    spec, _ = confirming(snapshot, top=2, baseline=change)
    winner = on_test(snapshot.trials[1].record.settings)
    assert settings(spec, "baseline") == winner | {"train.lr": 0.03}


def test_the_defaults_baseline_has_no_tuned_value(snapshot):
    untuned = on_test(load_train(SEARCH, Options()).resolve({}))
    assert (untuned["buffer.size"], untuned["train.lr"]) == (20, 0.1)
    assert settings(confirming(snapshot, baseline={})[0], "baseline") == untuned
    spec, _ = confirming(snapshot, baseline={"aflc.enabled": False}, from_defaults=True)
    assert settings(spec, "baseline") == without_aflc(untuned)


def test_set_reaches_every_row(snapshot):
    options = {"baseline": {"aflc.enabled": False}, "overrides": {"train.epochs": 7}}
    spec, _ = confirming(snapshot, top=2, **options)
    assert [settings(spec, name)["train.epochs"] for name in spec.variants] == [7, 7, 7]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"baseline": {}, "overrides": {"train.lr": 0.001}}, "--set: train.lr: small varies"),
        ({"overrides": {"train": {"lr": 0.001}}}, "--set: train.lr: small varies"),
        ({"overrides": {"aflc.enabled": False}}, "trial 1 was chosen with aflc.alpha=0.5"),
        ({"baseline": {"aflc.enabled": False, "aflc.alpha": 1}}, "--baseline: aflc.alpha: no run"),
        ({"baseline": {"buffer.size": "200"}}, "compared with itself"),
        ({"baseline": {"aflc.enable": False}}, "--baseline: aflc.enable: unknown key"),
    ],
)
def test_options_that_would_skew_the_comparison_are_refused(search, options, cause):
    with pytest.raises(InputError, match=cause):
        arcl_tune.confirm(search.path, **options)
    assert not search.path.with_name("small-confirm").exists()


def test_set_is_refused_if_only_some_of_a_sweeps_variants_would_take_it(tmp_path):
    variants = {"plain": {}, "slow": {"train.lr": 0.01}}
    bench = Bench(tmp_path, {"fixed": SMALL, "variants": variants, "seeds": [0]}, points=[])
    for number, (name, params) in enumerate(variants.items()):
        bench.folder.write_trial(bench.folder.read_study().new_trial(number, params, name))
        bench.run(number)
    with pytest.raises(InputError, match=r"--set: train\.lr: study varies"):
        arcl_tune.confirm(bench.folder.path, overrides={"train.lr": 0.001})


def test_a_running_search_is_not_confirmed(search):
    with claimed(search), pytest.raises(InputError, match="still running, with 2 of 14 trials"):
        arcl_tune.confirm(search.path)
    assert list(search.path.parent.iterdir()) == [search.path]


def test_an_unfinished_search_is_named_as_such(confirmed, search):
    assert confirmed.snapshot.study.spec.chosen_early == (2, 14)
    best = confirmed.path / "best.yaml"
    assert "unfinished: 2 of its 14 trials" in best.read_text()
    assert load_train(best, Options()).resolve({}) == on_test(search.read_trial(1).settings)

    finished = Bench(search.path.parent, SEARCH | {"trials": 3}, points=[])
    finished.run(2, seed=4)
    spec, _ = confirming(search.snapshot(), earlier=confirmed.snapshot.study.spec)
    assert spec.chosen_early is None
    assert "unfinished" not in best_file(spec, 3)


def test_an_interrupted_confirmation_has_the_present_winner_in_its_file(search, monkeypatch):
    def interrupt(launch, listener):
        raise KeyboardInterrupt

    monkeypatch.setattr("arcl_tune.api.launch.run_on_ray", interrupt)
    record = search.run_file(search.read_trial(1), 4)
    hidden = record.rename("hidden")
    for winner in (LOSER, WINNER):
        with pytest.raises(KeyboardInterrupt):
            arcl_tune.confirm(search.path, progress=False)
        best = yaml.safe_load(Path("small-confirm/best.yaml").read_text())
        assert winner.items() <= best["fixed"].items()
        shutil.copy(hidden, record)


def test_a_later_confirmation_keeps_what_an_earlier_one_trained(snapshot):
    first, _ = confirming(snapshot, top=2, baseline={"aflc.enabled": False})
    again, _ = confirming(snapshot, top=1, earlier=first)
    assert again.variants == first.variants and next(iter(again.variants)) == "baseline"


@pytest.mark.parametrize("repeated", [None, {"aflc.enabled": False}])
def test_a_new_winner_is_not_compared_with_the_former_ones_baseline(snapshot, repeated):
    first, _ = confirming(overtaken(snapshot), baseline={"aflc.enabled": False})
    with pytest.raises(InputError, match=r"winner is now trial 1.*buffer\.size=200.*--name"):
        confirming(snapshot, earlier=first, baseline=repeated)


@pytest.mark.parametrize(
    "baseline", [{}, {"aflc.enabled": False, "buffer.size": 50, "train.lr": 0.05}]
)
def test_a_baseline_that_owes_the_winner_nothing_serves_a_new_one(snapshot, baseline):
    first, _ = confirming(overtaken(snapshot), baseline=baseline)
    again, _ = confirming(snapshot, earlier=first)
    assert list(again.variants) == ["baseline", "trial_1", "trial_0"]
    assert settings(again, "baseline") == settings(first, "baseline")


def test_a_trial_is_confirmed_as_it_was_trained_though_a_default_has_changed(search):
    trial = search.read_trial(1)
    then = trial.settings | {"aflc.counts": "nominal", "threat.train_step_size": 0.01}
    search.write_trial(trial.model_copy(update={"settings": then}))
    spec, _ = confirming(search.snapshot(), baseline={"aflc.enabled": False})
    assert settings(spec, "trial_1") == on_test(then)
    assert settings(spec, "baseline") == without_aflc(on_test(then))
    best = yaml.safe_load(best_file(spec, 3))
    assert load_train(best, Options()).resolve({}) == on_test(then)
    wider, _ = confirming(search.snapshot(), overrides={"threat.eps": 0.2})
    assert settings(wider, "trial_1")["threat.train_step_size"] == pytest.approx(1.25 * 0.2)


def test_on_another_preset_the_knobs_carry_over_and_the_data_does_not(snapshot):
    spec, trials = confirming(snapshot, top=5, preset="cifar10")
    assert len(trials) == 2 and (spec.seeds, spec.split) == ([5, 6, 7], "test")
    best = yaml.safe_load(best_file(spec, 3))
    values = load_train(best, Options()).resolve({})
    assert values == spec.branch_settings()[0] and WINNER.items() <= values.items()
    assert (values["data.name"], values["data.train_per_class"]) == ("cifar10", None)
    assert (values["aflc.future"], values["train.epochs"]) == ("zero", SMALL["train.epochs"])


def test_diagnose_takes_the_searchs_winner_and_not_the_best_test_score(confirmed):
    snapshot = deepcopy(confirmed.snapshot)
    loser = Trial(snapshot.trials[2].record, snapshot.trials[2].runs)
    loser.runs[0].metrics[confirmed.objectives[0]] = 100.0
    runs = runs_to_diagnose(replace(snapshot, trials=[*snapshot.trials[:2], loser]), None, None)
    assert [trial.variant for trial, _ in runs] == ["baseline", "trial_1"]


def test_diagnose_names_what_else_sets_its_reference_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(Diagnosis, "pending", ["cosine"])
    joint = {"learner.name": "joint", "train.lr": 0.05}
    reference = arcl_tune.train(overrides=UNDEFENDED | joint, progress=False)
    subject = StudyFolder(arcl_tune.train(overrides=SMALL, progress=False).path)
    said = diagnose_without_report(subject.path, reference=reference.path)
    for difference in (
        "learner.name er vs joint",
        "defense.name at vs none",
        "train.lr 0.1 vs 0.05",
    ):
        assert difference in said[1]
    (table,) = (
        block
        for block in diagnostics.blocks(subject, subject.snapshot())
        if getattr(block, "name", "") == "diagnostics_settings"
    )
    assert said[1].endswith(table.rows[0][1])


def test_a_study_scored_on_the_test_split_cannot_be_confirmed(confirmed):
    with pytest.raises(InputError, match="must choose nothing"):
        arcl_tune.confirm(confirmed.path)
