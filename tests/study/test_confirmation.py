"""The test split chooses nothing."""

import numpy as np
import pytest
import yaml
from sklearn.datasets import load_digits

import arcl_tune
from arcl_tune.analysis import confirmation
from arcl_tune.config.study_file import Options, load_sweep, load_train
from arcl_tune.errors import InputError
from tests.study.helpers import SMALL, STUDY, Bench


def test_scrambling_the_test_split_changes_no_proposal_and_no_ranking(tmp_path):
    digits, generator = load_digits(), np.random.default_rng(0)
    x, y = digits.images / 16, digits.target
    tests = {"true": y[1400:], "scrambled": generator.permutation(y[1400:])}
    outcomes, test_scores = [], []
    for name, labels in tests.items():
        np.savez(name, x_train=x[:1400], y_train=y[:1400], x_test=x[1400:], y_test=labels)
        data = {"data.name": "npz", "data.path": f"{name}.npz", "defense.name": "none"}
        study = STUDY | {"sampler": {"name": "tpe", "startup_trials": 2}, "seeds": [0]}
        results = arcl_tune.search(study, overrides=data, trials=6, name=name, report=False)
        rows = [(row["params"], row["metrics"]) for row in results.rows]
        outcomes.append((rows, [trial.record.number for trial in results.ranked]))
        scored = arcl_tune.train(
            study, overrides=data | {"train.epochs": 8}, split="test", progress=False
        )
        test_scores.append(scored.best["metrics"]["test/task_il/clean_faa"])
    assert outcomes[0] == outcomes[1] and len(outcomes[0][1]) == 6
    assert test_scores[0] > test_scores[1] + 15  # so the scrambling would have shown


def test_data_that_changed_in_place_confirms_nothing(tmp_path):
    x, y = load_digits().images / 16, load_digits().target
    np.savez("own", x_train=x, y_train=y, x_test=x, y_test=y)
    fixed = STUDY["fixed"] | {"data.name": "npz", "data.path": str(tmp_path / "own.npz")}
    bench = Bench(tmp_path, STUDY | {"fixed": fixed, "seeds": [0]})
    bench.run()
    snapshot = bench.folder.snapshot()
    confirmation.refuse_changed_inputs(snapshot.study.spec, *confirming(snapshot, top=1))
    np.savez("own", x_train=1 - x, y_train=y, x_test=x, y_test=y)
    with pytest.raises(InputError, match=r"own\.npz.* has changed since trial 0"):
        arcl_tune.confirm(bench.folder.path)
    assert not (tmp_path / "small-confirm").exists()


@pytest.fixture
def snapshot(tmp_path):
    study = STUDY | {"seeds": [4], "fixed": STUDY["fixed"] | {"aflc.future": "zero"}}
    bench = Bench(tmp_path, study, points=[{"aflc.alpha": alpha} for alpha in (7.0, 0.0, 1.0)])
    bench.run(0, seed=4), bench.run(1, seed=4)
    return bench.folder.snapshot()


def confirming(snapshot, top, baseline=None, preset="quick", earlier=None):
    trials = confirmation.contenders(snapshot, top)
    content = confirmation.confirming_study(snapshot.study.spec, trials, baseline, preset, earlier)
    return load_sweep(content, Options(), derived=True), trials


def test_on_another_preset_the_knobs_carry_over_and_the_data_does_not(snapshot):
    spec, trials = confirming(snapshot, top=5, preset="cifar10")
    assert len(trials) == 2 and (spec.seeds, spec.split) == ([5, 6, 7], "test")
    winner = load_train(yaml.safe_load(confirmation.winner_file(spec, trials[0])), Options())
    values = winner.resolve({})
    assert values == spec.branch_settings()[0]
    assert (values["data.name"], values["data.train_per_class"]) == ("cifar10", None)
    assert values["aflc.alpha"] == trials[0].record.params["aflc.alpha"]
    assert (values["aflc.future"], values["train.epochs"]) == ("zero", SMALL["train.epochs"])


def test_a_later_confirmation_keeps_what_an_earlier_one_trained(snapshot):
    first, _ = confirming(snapshot, top=2, baseline={"aflc.enabled": False})
    again, _ = confirming(snapshot, top=1, earlier=first)
    assert again.variants == first.variants and next(iter(again.variants)) == "baseline"


def test_a_study_scored_on_the_test_split_cannot_be_confirmed():
    scored = arcl_tune.train(overrides=SMALL, split="test", progress=False)
    with pytest.raises(InputError, match="must choose nothing"):
        arcl_tune.confirm(scored.path)
