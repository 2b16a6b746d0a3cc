"""The names that readers see for settings and their values."""

import itertools

import pytest

from arcl_tune.analysis.words import setting_name, value_name
from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.keys import KEYS
from arcl_tune.config.learners import LEARNERS
from arcl_tune.study.store.snapshot import Trial
from tests.analysis.helpers import sweep_design


def trials_of(key, values):
    return [Trial(record, []) for record in sweep_design({"grid": {key: values}})[1]]


@pytest.mark.parametrize(
    ("key", "defenses", "name"),
    [
        ("aflc.alpha", ["at"], "AFLC's α"),
        ("raer.enabled", ["at"], "RAER"),
        ("buffer.size", ["at"], "buffer size"),
        ("defense.name", ["trades"], "defense"),
        ("defense.beta", ["at", "trades"], "TRADES's β"),
        ("defense.beta", ["mart", "trades"], "β of TRADES and MART"),
    ],
)
def test_a_setting_is_named_after_the_methods_that_read_it(key, defenses, name):
    assert setting_name(key, trials_of("defense.name", defenses)) == name


def test_a_plugins_setting_keeps_its_key():
    ours, mine = trials_of("defense.name", ["trades", "mart"])
    mine.record.settings |= {"defense.name": "mine:Loss", "defense.own": 1}
    assert setting_name("defense.beta", [ours, mine]) == "defense.beta"
    assert setting_name("defense.own", [ours, mine]) == setting_name("defense.own") == "defense.own"
    assert value_name("defense.name", "mine:Loss") == "mine:Loss"


def test_every_setting_that_changes_a_result_has_a_name_of_its_own():
    trials = trials_of("learner.name", list(LEARNERS)) + trials_of("defense.name", list(DEFENSES))
    for some in itertools.chain([[], trials], ([trial] for trial in trials)):
        names = {setting_name(key, some) for key in KEYS}
        assert len(names) == len(KEYS)
        assert names & KEYS.keys() == {"record.head_gradients", "record.task_weights"}


def test_values_are_written_as_papers_write_them():
    values = {"learner.name": "derpp", "aflc.enabled": True, "threat.eps": 8 / 255}
    values |= {"aflc.alpha": 2.0, "train.lr": 0.12345678, "defense.name": "none"}
    names = [value_name(*item) for item in values.items()]
    assert names == ["DER++", "on", "8/255", "2", "0.12345678", "none"]
