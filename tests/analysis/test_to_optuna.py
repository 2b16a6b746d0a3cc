"""A study as an Optuna study."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import arcl_tune
from arcl_tune.config.confirmed import ConfirmedTrial
from arcl_tune.study.store.folder import StudyFolder
from benchmarks.simulation import finished_run, search_design
from tests.analysis.helpers import OBJECTIVE, at_points, sweep_design

CLEAN, FORGETTING = "val/class_il/clean_faa", "val/class_il/clean_forgetting"
RATE = {"train.lr": {"low": 0.01, "high": 1, "log": True}}
NOON = datetime(2030, 6, 1, 12, tzinfo=UTC)


def written(design, outcomes, path="study"):
    """A study's folder. An outcome is a seed's score, its status, or None if it has not started."""
    (study, records), folder = design, StudyFolder(path)
    folder.write_study(study)
    for record, row in zip(records, outcomes, strict=False):
        folder.write_trial(record)
        for seed, outcome in enumerate(row):
            score = 50 if outcome is None or isinstance(outcome, str) else outcome
            run = finished_run(record, seed, score, study.spec.split, forgetting=score % 7)
            if isinstance(outcome, str):
                run.status, run.metrics, run.error = outcome, {}, f"planted {outcome}"
            run.started_at = NOON + timedelta(hours=record.number, minutes=seed)
            run.finished_at = None if outcome == "unfinished" else run.started_at + timedelta(0, 30)
            if outcome is not None:
                folder.write_run(record, run)
    return folder.path


def rates(count, **file):
    return at_points(RATE, [{"train.lr": (n + 1) / 10} for n in range(count)], seeds=2, **file)


def test_settings_have_their_real_values_and_plot():
    space = RATE | {
        "buffer.size": [20, 50, 200],
        "train.batch_size": {"low": 8, "high": 128, "log": True},
        "train.epochs": {"low": 2, "high": 10, "step": 4},
        "train.momentum": {"low": 0.1, "high": 0.7, "step": 0.3},
        "threat.train_step_size": {"low": "1/255", "high": "3/255", "step": "1/255"},
        "train.drop_last": [True, False],
        "defense.name": ["at", "trades"],
        "defense.beta": {"low": 1, "high": 10},
    }
    design = search_design(space, 12, seeds=1)
    study = arcl_tune.to_optuna(written(design, [[40 + n] for n in range(12)]))
    assert [trial.params for trial in study.trials] == [record.params for record in design[1]]
    assert {len(trial.params) for trial in study.trials} == {8, 9}
    assert max(trial.params["threat.train_step_size"] for trial in study.trials) == 3 / 255
    assert next(t for t in study.trials if len(t.params) == 9).distributions == {
        "train.lr": FloatDistribution(0.01, 1, log=True),
        "buffer.size": CategoricalDistribution([20, 50, 200]),
        "train.batch_size": IntDistribution(8, 128, log=True),
        "train.epochs": IntDistribution(2, 10, step=4),
        "train.momentum": FloatDistribution(0.1, 0.7, step=0.3),
        "threat.train_step_size": FloatDistribution(1 / 255, 3 / 255),
        "train.drop_last": CategoricalDistribution([False, True]),
        "defense.name": CategoricalDistribution(["at", "trades"]),
        "defense.beta": FloatDistribution(1, 10),
    }
    from matplotlib import pyplot
    from optuna.visualization.matplotlib import plot_slice

    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        axes = plot_slice(study, params=["train.lr"])
    pyplot.close(axes.figure)
    expected = [(record.params["train.lr"], 40 + record.number) for record in design[1]]
    assert np.allclose(axes.collections[0].get_offsets(), expected)
    assert axes.get_xscale() == "log"


def test_states_times_and_attributes():
    design = rates(8)
    design[0].dropped = {1: "train.lr=0.2 is not in the space"}
    outcomes = [[40, 44], [70, 70], [60, "pruned"], [60, "diverged"], ["failed", 60]]
    path = written(design, [*outcomes, [60, "unfinished"], [None, None], [30, 31]])
    before = {file: file.stat().st_mtime_ns for file in path.rglob("*")}
    study = arcl_tune.to_optuna(path)
    assert {file: file.stat().st_mtime_ns for file in path.rglob("*")} == before
    assert [(t.state.name, t.user_attrs["status"]) for t in study.trials] == [
        *[("COMPLETE", "finished"), ("FAIL", "dropped"), ("PRUNED", "pruned")],
        *[("FAIL", "diverged"), ("FAIL", "failed"), ("RUNNING", "unfinished")],
        *[("WAITING", "unfinished"), ("COMPLETE", "finished")],
    ]
    best, dropped, pruned, diverged = study.trials[:4]
    assert study.best_trial == best and best.value == pytest.approx(42)
    assert (study.study_name, study.metric_names) == ("study", [OBJECTIVE])
    assert best.datetime_start.timestamp() == NOON.timestamp()
    assert best.duration == timedelta(seconds=90)
    assert best.user_attrs[f"{OBJECTIVE}_by_seed"] == pytest.approx({"0": 40, "1": 44})
    assert best.user_attrs[f"{OBJECTIVE}_std"] == pytest.approx(8**0.5)
    assert best.user_attrs[CLEAN] == pytest.approx(1.25 * 42)
    assert best.intermediate_values == pytest.approx({1: 40, 2: 42})
    assert pruned.value is None and pruned.intermediate_values == pytest.approx({1: 60})
    assert diverged.user_attrs["errors"] == {"1": "planted diverged"}
    assert dropped.user_attrs["settings"] == {"train.lr": 0.2} and not dropped.params


SCORES = [[41, 43], [55, 55], [48, 46], [30, 33], [49, 49], [35, 35]]


def test_the_best_trial_is_feasible_and_forgetting_is_minimised():
    bounded = written(rates(6, constraints={CLEAN: {"min": 40, "max": 60}}), SCORES, "bounded")
    study = arcl_tune.to_optuna(bounded)
    assert study.best_trial.number == arcl_tune.status(bounded).best["trial"] == 2
    excesses = [max(40 - 1.25 * fmean(row), 1.25 * fmean(row) - 60) for row in SCORES]
    assert [t.system_attrs["constraints"][0] for t in study.trials] == pytest.approx(excesses)

    pareto = written(rates(6, objective=[OBJECTIVE, FORGETTING]), SCORES, "pareto")
    study = arcl_tune.to_optuna(pareto)
    assert [direction.name for direction in study.directions] == ["MAXIMIZE", "MINIMIZE"]
    assert study.trials[1].values == pytest.approx([55, 1.25 * 6])
    front = {trial["trial"] for trial in arcl_tune.status(pareto).pareto_front}
    assert {trial.number for trial in study.best_trials} == front == {1, 4}


def test_a_variant_is_a_parameter():
    variants = {"at": {}, "six": {"defense.name": "trades", "defense.beta": 6}}
    variants["tuned"] = {"defense.name": "trades"}
    design = search_design(RATE | {"defense.beta": [1, 2]}, 1, seeds=2, variants=variants)
    at, six, tuned = arcl_tune.to_optuna(written(design, SCORES)).trials
    assert at.params.keys() == six.params.keys() == tuned.params.keys() - {"defense.beta"}
    assert six.params["variant"] == "six" and six.user_attrs["settings"] == variants["six"]

    design = sweep_design({"variants": variants, "grid": {"buffer.size": [5, 9]}, "seeds": [0, 1]})
    study = arcl_tune.to_optuna(written(design, SCORES, "sweep"))
    assert study.best_params == {"variant": "at", "buffer.size": 9}


def test_test_scores_do_not_choose_a_confirmations_best_trial():
    variants = {"trial_4": {"train.lr": 0.2}, "trial_1": {"train.lr": 0.3}, "baseline": {}}
    study, records = sweep_design({"variants": variants, "split": "test", "seeds": [0, 1]})
    chosen = {f"trial_{n}": ConfirmedTrial(number=n, rank=rank) for n, rank in ((4, 1), (1, 2))}
    study.spec = study.spec.model_copy(update={"confirms": "cd", "confirmed": chosen})
    path = written((study, records), SCORES)
    assert arcl_tune.to_optuna(path).best_trial.number == arcl_tune.status(path).best["trial"] == 0


def test_no_plug_in_is_imported():
    Path("mine.py").write_text("from optuna.samplers import RandomSampler as Net\n")
    path = written(rates(2, fixed={"backbone.name": "mine:Net"}), SCORES)
    del sys.modules["mine"]
    assert arcl_tune.to_optuna(path).best_trial.number == 1 and "mine" not in sys.modules


def test_a_stored_copy_follows_its_study():
    url = "sqlite:///optuna.db"

    def stored(design, outcomes):
        arcl_tune.to_optuna(written(design, outcomes), url)
        return optuna.load_study(study_name="study", storage=url)

    assert stored(rates(2), [[41, 43], [55, "unfinished"]]).best_trial.number == 0
    (study := stored(rates(2), SCORES)).set_user_attr("note", "mine")
    assert study.best_trial.number == 1
    study = stored(rates(4), SCORES)
    assert [t.value for t in study.trials] == pytest.approx([42, 55, 47, 31.5])
    with pytest.raises(arcl_tune.InputError, match="notes or attributes of yours"):
        stored(rates(4, objective=FORGETTING), SCORES)
    assert study.user_attrs["note"] == "mine" and optuna.get_all_study_names(url) == ["study"]


def test_a_dashboards_note_is_never_deleted():
    storage, path = optuna.storages.InMemoryStorage(), written(rates(4), SCORES)
    arcl_tune.to_optuna(path, storage)
    study = arcl_tune.to_optuna(written(rates(4, objective=FORGETTING), SCORES), storage)
    assert study.best_trial.number == 0
    storage.set_study_system_attr(study._study_id, "dashboard:4:note_str:0", "mine")
    with pytest.raises(arcl_tune.InputError, match="notes or attributes of yours"):
        arcl_tune.to_optuna(written(rates(4), SCORES), storage)
    assert "mine" in storage.get_study_system_attrs(study._study_id).values()


@pytest.mark.parametrize("owner", ["the user", "another study", "both"])
def test_nothing_but_the_copy_is_replaced(owner):
    storage, design = optuna.storages.InMemoryStorage(), rates(2)
    if owner == "the user":
        theirs = optuna.create_study(study_name="study", storage=storage)
    else:
        theirs = arcl_tune.to_optuna(written(design, SCORES), storage)
    if owner == "another study":
        design[0].id = "cd"
    else:
        theirs.tell(theirs.ask(), 1.0)
    before = theirs.trials
    with pytest.raises(arcl_tune.InputError, match=r"'study' .* was left untouched"):
        arcl_tune.to_optuna(written(design, SCORES[1:]), storage)
    assert optuna.load_study(study_name="study", storage=storage).trials == before


@pytest.mark.parametrize("storage", ["optuna.db", Path("optuna.db"), "sqlite:///missing/a.db"])
def test_a_bad_storage_is_refused(storage):
    with pytest.raises(arcl_tune.InputError, match=r"storage: .*sqlite:///optuna\.db"):
        arcl_tune.to_optuna(written(rates(1), SCORES), storage)
