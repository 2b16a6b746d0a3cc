"""A study file that changes between launches, on the real trial queue with planted results."""

import json
import shutil

import numpy as np
import pytest

import arcl_tune
from arcl_tune.errors import InputError
from tests.study.helpers import SMALL, Bench, drive, with_fixed

SEARCH = {
    "name": "s",
    "fixed": SMALL | {"aflc.enabled": True},
    "space": {"aflc.alpha": [0, 1, 2, 3]},
    "sampler": "random",
    "trials": 4,
    "seeds": [0, 1],
}
SWEEP = {
    "name": "s",
    "fixed": SMALL | {"defense.beta": 2},
    "variants": {"at": {}, "trades": {"defense.name": "trades"}},
    "grid": {"buffer.size": [10, 20]},
    "seeds": [0],
}


def by_alpha(trial, seed):
    return 40 + trial.settings.get("aflc.alpha", 0) + seed


def launch(root, study, score=by_alpha):
    """The first lines, the settings of each run that was trained, and the results."""
    bench = Bench(root, study, points=[])
    trained = [bench.folder.read_trial(n).settings for n, _ in drive(bench.folder, 2, score)]
    results = arcl_tune.status(bench.folder.path)
    assert results.is_complete
    return "\n".join(bench.notes), trained, results


def values(settings, key):
    return sorted({each[key] for each in settings})


def ranked(results, key):
    return [trial.record.params[key] for trial in results.ranked]


def test_an_unchanged_file_says_and_trains_nothing(tmp_path):
    launch(tmp_path, SEARCH)
    assert launch(tmp_path, SEARCH)[:2] == ("", [])


def test_a_wider_range_keeps_every_trial_and_trains_only_new_points(tmp_path):
    launch(tmp_path, SEARCH)
    wider = SEARCH | {"space": {"aflc.alpha": {"low": -1, "high": 4, "step": 1}}}
    said, trained, _ = launch(tmp_path, wider)
    assert "space.aflc.alpha: [0.0, 1.0, 2.0, 3.0] -> {low: -1.0, high: 4.0, step: 1.0}" in said
    assert "kept: 4 of 4" in said and "raise trials above 4" in said and not trained
    _, trained, results = launch(tmp_path, wider | {"trials": 9})
    assert values(trained, "aflc.alpha") == [-1, 4] and len(trained) == 4
    assert ranked(results, "aflc.alpha") == [4, 3, 2, 1, 0, -1]


def test_a_narrower_range_marks_trials_and_a_wider_one_brings_them_back(tmp_path):
    before = launch(tmp_path, SEARCH)[2]
    said, trained, results = launch(tmp_path, SEARCH | {"space": {"aflc.alpha": [0, 1, 1.5]}})
    assert "kept: 2 of 4" in said and "aflc.alpha=3.0 is not in the space" in said
    assert values(trained, "aflc.alpha") == [1.5] and ranked(results, "aflc.alpha") == [1.5, 1, 0]
    rows = json.loads(arcl_tune.export(results.path))
    assert [r["metrics"] for r in rows[:8]] == [r["metrics"] for r in before.rows]
    assert {r["params"]["aflc.alpha"] for r in rows if r["dropped"]} == {2, 3}

    said, trained, results = launch(tmp_path, SEARCH)
    assert "in the ranking again" in said and not trained and results.rows[:8] == before.rows


def test_old_trials_stand_at_the_value_that_they_had_of_a_new_knob(tmp_path):
    launch(tmp_path, with_fixed({"train.lr": 0.05}, SEARCH))
    more = {"space": SEARCH["space"] | {"train.lr": [0.05, 0.2]}, "trials": 99}
    said, trained, results = launch(tmp_path, SEARCH | more)
    assert "For train.lr, they stand at 0.05." in said
    assert values(trained, "train.lr") == [0.2] and len(trained) == 8
    assert [row["params"]["train.lr"] for row in results.rows] == [0.05] * 8 + [0.2] * 8

    # Fixing a searched setting narrows the search, and is no other experiment.
    _, trained, results = launch(tmp_path, with_fixed({"train.lr": 0.2}, SEARCH))
    assert not trained and [t.record.number for t in results.snapshot.trials] == [4, 5, 6, 7]
    assert all(trial.record.params.keys() == {"aflc.alpha"} for trial in results.ranked)


def test_a_new_knob_that_leaves_out_the_old_value_drops_the_old_trials(tmp_path):
    launch(tmp_path, SEARCH)
    said, trained, _ = launch(tmp_path, SEARCH | {"space": SEARCH["space"] | {"train.lr": [0.2]}})
    assert "kept: 0 of 4" in said and "train.lr=0.1 is not in the space" in said
    assert len(trained) == 8


def test_a_new_switch_has_the_old_trials_on_its_off_side(tmp_path):
    launch(tmp_path, SEARCH)
    space = SEARCH["space"] | {"raer.enabled": [False, True], "raer.rho": [1]}
    _, trained, results = launch(tmp_path, SEARCH | {"space": space, "trials": 99})
    assert values(trained, "raer.enabled") == [True] and len(results.ranked) == 8


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
def test_the_sampler_learns_from_the_trials_that_still_apply(tmp_path, sampler):
    def later_proposals(optimum):
        def score(trial, seed):
            return 80 - 5 * abs(trial.settings["aflc.alpha"] - optimum)

        root, grid = tmp_path / str(optimum), list(range(-6, 7))
        study = SEARCH | {"space": {"aflc.alpha": grid}, "trials": 13, "seeds": [0]}
        launch(root, study, score)
        study |= {"space": {"aflc.alpha": {"low": -5.5, "high": 8}}, "sampler": sampler}
        return values(launch(root, study | {"trials": 15}, score)[1], "aflc.alpha")

    for optimum in (-3.5, 3.5):
        assert np.median(later_proposals(optimum)) == pytest.approx(optimum, abs=2)


def test_a_new_objective_ranks_the_same_runs_and_new_starts_come_next(tmp_path):
    study = SEARCH | {"space": {"aflc.alpha": {"low": 0, "high": 7}}, "start": [{"aflc.alpha": 1}]}
    launch(tmp_path, study)
    study |= {"objective": "val/class_il/robust_faa", "sampler": {"name": "tpe", "seed": 5}}
    study["start"] = [{"aflc.alpha": 6.5}, {"aflc.alpha": 1}, {"aflc.alpha": 2.5}]
    said, trained, results = launch(tmp_path, study)
    assert "sampler.name: random -> tpe" in said and "new starting points" in said and not trained
    assert results.objectives == ["val/class_il/robust_faa"]
    assert values(launch(tmp_path, study | {"trials": 6})[1], "aflc.alpha") == [2.5, 6.5]


def test_pruned_trials_are_judged_again_when_their_rivals_leave_or_stopping_ends(tmp_path):
    start = [{"aflc.alpha": alpha} for alpha in (3, 2, 1, 0)]
    study = SEARCH | {"stopping": "seeds", "start": start}
    assert ranked(launch(tmp_path, study)[2], "aflc.alpha") == [3]
    study |= {"space": {"aflc.alpha": [0, 1, 2]}, "start": []}
    _, trained, results = launch(tmp_path, study)
    assert [t["aflc.alpha"] for t in trained] == [2] == ranked(results, "aflc.alpha")
    _, trained, results = launch(tmp_path, study | {"stopping": "none"})
    assert len(trained) == 2 and ranked(results, "aflc.alpha") == [2, 1, 0]


def test_a_sweep_drops_renames_and_changes_cells(tmp_path):
    launch(tmp_path, SWEEP)
    fewer = SWEEP | {"fixed": SMALL, "variants": {"plain": {}}, "grid": {"buffer.size": [20]}}
    said, trained, results = launch(tmp_path, fewer)
    assert not trained and "kept: 1 of 4" in said and "the variant trades is not in" in said
    assert [(r["variant"], r["trial"]) for r in results.rows if not r["dropped"]] == [("plain", 1)]

    assert not launch(tmp_path, SWEEP)[1]
    changed = SWEEP | {"variants": SWEEP["variants"] | {"at": {"train.lr": 0.2}}}
    said, trained, results = launch(tmp_path, changed)
    assert values(trained, "train.lr") == [0.2] and len(trained) == 2
    assert results.rows[0]["dropped"] == "train.lr: 0.1 -> 0.2"


def test_a_sweep_gains_a_grid_key(tmp_path):
    launch(tmp_path, SWEEP)
    grid = SWEEP["grid"] | {"train.lr": [0.3, 0.1]}
    _, trained, results = launch(tmp_path, SWEEP | {"grid": grid})
    assert values(trained, "train.lr") == [0.3] and len(trained) == 4
    assert results.rows[0]["params"] == {"buffer.size": 10, "train.lr": 0.1}


@pytest.mark.parametrize(
    ("study", "change"),
    [
        (SEARCH, {"space": {"aflc.alpha": [5, 6]}}),
        (SEARCH, {"space": SEARCH["space"] | {"train.lr": [0.2]}}),
        (SEARCH, {"variants": {"new": {"train.lr": 0.2}}}),
        (SWEEP, {"grid": {"buffer.size": [30]}}),
        (SWEEP, {"variants": {"new": {"defense.name": "score"}}}),
    ],
)
def test_a_changed_fixed_setting_is_refused_whatever_else_changes(tmp_path, study, change):
    launch(tmp_path, study)
    with pytest.raises(InputError, match=r"\n  train\.epochs: 2 -> 3\nUndo"):
        launch(tmp_path, with_fixed({"train.epochs": 3}, study) | change)


def test_a_variant_can_be_dropped_after_its_plug_in_is_gone(tmp_path):
    gone = {"gone": {"learner.name": "der"}}
    path = launch(tmp_path, SWEEP | {"variants": SWEEP["variants"] | gone})[2].path
    for file in (path / "study.json", *path.glob("trials/*.json")):
        file.write_text(file.read_text().replace('"der"', '"deleted:Learner"'))
    moved = shutil.move(path, tmp_path / "elsewhere" / "s")
    _, trained, results = launch(moved.parent, SWEEP)
    assert not trained and len(results.snapshot.dropped) == 2
