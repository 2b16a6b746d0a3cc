"""Each method does what it is for, on the digits of the quick preset."""

from functools import cache

import pytest

from tests.core.helpers import clean_scores, fitted, robust_faa

NONE = {"defense.name": "none"}
SHORT = {"train.epochs": 5, "threat.train_steps": 2}
AFLC = SHORT | {"aflc.enabled": True}
AFLC_RAER = AFLC | {"aflc.alpha": 3.5, "raer.enabled": True, "buffer.size": 100}


@pytest.fixture(scope="module")
def run(device):
    cached = cache(lambda pairs: fitted(dict(pairs), device=device))
    return lambda values: cached(tuple(values.items()))


def test_replay_forgets_less_than_sgd_and_joint_is_the_ceiling(run):
    sgd, er, joint = (clean_scores(run(NONE | {"learner.name": n})) for n in ("sgd", "er", "joint"))
    assert er["clean_forgetting"] < sgd["clean_forgetting"] - 30
    assert sgd["clean_faa"] + 20 < er["clean_faa"] < joint["clean_faa"] - 10


def test_joint_fills_only_the_last_row(run):
    (result,) = run(NONE | {"learner.name": "joint"}).results
    assert len(result.accuracies["class_il/clean"]) == 5 and sum(result.buffer) == 0


@pytest.mark.parametrize(
    ("defense", "values"),
    [
        ("at", SHORT | {"buffer.size": 200}),
        ("mart", SHORT | {"buffer.size": 200}),
        ("n_fgsm", SHORT | {"buffer.size": 200}),
        # Over five short tasks, the gain of TRADES depends on the seed.
        ("trades", SHORT | {"buffer.size": 200, "data.tasks": 2}),
    ],
)
def test_a_defense_is_more_robust_than_none(run, defense, values):
    undefended, defended = (
        robust_faa(run(values | {"defense.name": n})) for n in ("none", defense)
    )
    assert defended > undefended + 10


def test_alpha_7_forgets_less_than_alpha_0(run):
    low, high = (clean_scores(run(AFLC | {"aflc.alpha": alpha})) for alpha in (0, 7))
    assert high["clean_forgetting"] < low["clean_forgetting"] - 10
    assert high["clean_learning"] < low["clean_learning"]


def test_aflc_with_raer_keeps_every_seen_class_in_the_buffer(run):
    results = run(AFLC_RAER).results
    for tasks, result in enumerate(results, start=1):
        assert min(result.buffer[: 2 * tasks]) > 0 and sum(result.buffer[2 * tasks :]) == 0
        assert sum(result.buffer) == 100
        assert 0 < sum(result.admitted) < sum(result.offered)


def test_raer_on_raw_logits_would_keep_new_classes_out(run):
    assert run(AFLC_RAER | {"raer.logits": "raw"}).results[-1].buffer.count(0) >= 3


def test_raer_turns_examples_away_by_default_when_the_attack_is_short(run):
    results = run({"raer.enabled": True, "threat.train_steps": 4, "train.epochs": 1}).results
    assert 0 < sum(sum(r.admitted) for r in results) < sum(sum(r.offered) for r in results)


def test_one_default_step_defends_better_than_a_quarter_of_eps(run):
    one_step = {"buffer.size": 200, "train.epochs": 5, "threat.train_steps": 1}
    default, quarter = (
        robust_faa(run(one_step | step)) for step in ({}, {"threat.train_step_size": 0.15 / 4})
    )
    assert default > quarter + 5
