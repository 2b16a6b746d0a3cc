"""The settings of plug-ins of every kind in a study file. These plug-ins have only settings."""

from pathlib import Path

import pytest

from arcl_tune.config.keys import KEYS
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.resolve import resolve
from arcl_tune.config.rules import SWITCHES
from arcl_tune.config.study_file import Options, load_any
from arcl_tune.errors import InputError

MINE = """
from typing import Literal
from pydantic import Field
from arcl_tune.config.buffer import BufferPolicySettings
from arcl_tune.config.defenses import DefenseSettings
from arcl_tune.config.learners import LEARNERS, DerppSettings, LearnerSettings
from arcl_tune.config.settings import RegulariserSettings

def method(base, lines=""):
    exec(f"class Own(base):\\n    pass\\n    {lines}", scope := globals() | {"base": base})
    return type("Method", (), {"__annotations__": {"settings": scope["Own"]}})

Loss = method(DefenseSettings, "beta: float = Field(0.0, ge=-1, le=1); weight: float = 1.0")
Clean = method(DefenseSettings, "attacks = False")
Rule = method(BufferPolicySettings, "weight: float = 1.0")
Penalty = method(RegulariserSettings, "weight: float = 1.0; needs = ('buffer',)")
Whole = method(LearnerSettings, "margin: int = 1")
Worded = method(LearnerSettings, "margin: Literal['wide', '1'] = 'wide'")
Lighter = method(DerppSettings, "w_labels: float = 0.01")
Defended = method(LearnerSettings, "refuses = {'none': 'it needs an attack'}")
Sized = method(BufferPolicySettings, "size: int = 5")
Listed = method(DefenseSettings, "weights: list = [1]")
Required = method(RegulariserSettings, "weight: float")
Typed = method(DefenseSettings, "attacks: bool = False")
class Bare: ...
globals().update({f"Like_{name}": method(model) for name, model in LEARNERS.items()})
"""
NAMED = {
    "defense.name": "mine:Loss",
    "buffer.policy": "mine:Rule",
    "regulariser.name": "mine:Penalty",
}
WHOLE, XDER = {"learner.name": "mine:Whole"}, {"learner.name": "xder"}
BOTH = {"variants": {"ours": WHOLE, "xder": XDER}}
EITHER = {"learner.name": ["mine:Whole", "xder"]}
RANGE = {"learner.margin": {"low": 0, "high": 4}}

pytestmark = pytest.mark.filterwarnings("ignore:Field name")


@pytest.fixture(autouse=True)
def mine():
    Path("mine.py").write_text(MINE)


def load(study, overrides=None):
    return load_any(study, Options(overrides=overrides))


def taken(spec, key):
    return [repr(spec.resolve(params).get(key)) for _, params in spec.named_branches(ends=True)]


@pytest.mark.parametrize("switch", NAMED)
def test_a_plugins_setting_is_given_anywhere_and_only_its_runs_read_it(switch):
    key, named = f"{switch.partition('.')[0]}.weight", {switch: NAMED[switch]}
    either = {"variants": {"ours": named, "plain": {}}}
    assert taken(load(either | {"fixed": {key: "1/2"}}), key) == ["0.5", "None"]
    assert taken(load(either, {key: 2}), key) == ["2.0", "None"]
    assert taken(load(either | {"grid": {key: [2, 3]}}), key) == ["2.0", "3.0", "None"]
    assert taken(load(either | {"space": {key: [2, 3]}}), key) == ["2.0", "3.0", "None"]
    with pytest.raises(InputError, match=f"no run would read this setting; set {switch}: the plug"):
        load({"variants": {"ours": named, "plain": {key: 2}}})


def test_a_learner_without_a_buffer_reads_no_policy():
    spec = load({"fixed": {"buffer.policy": "mine:Rule"}, "grid": {"learner.name": ["er", "sgd"]}})
    assert taken(spec, "buffer.policy") == ["'mine:Rule'", "None"]
    assert taken(spec, "buffer.weight") == ["1.0", "None"]


@pytest.mark.parametrize(
    ("fixed", "cause"),
    [
        ({"learner.name": "icarl", "defense.name": "mine:Loss"}, "defense mine:Loss, .* softmax"),
        ({"learner.name": "gss", "buffer.policy": "mine:Rule"}, "gss cannot take mine:Rule"),
        ({"learner.name": "sgd", "buffer.policy": "mine:Rule"}, "no run would read"),
        ({"learner.name": "sgd", "regulariser.name": "mine:Penalty"}, "it has no replay buffer"),
        ({"learner.name": "flair", "buffer.size": 0, "buffer.policy": "mine:Rule"}, "at least 1"),
        ({"buffer.policy": "mine:Sized"}, r"Own.size would replace the setting buffer.size"),
        ({"defense.name": "mine:Listed"}, r"fixed.defense.name: Own.weights must be a float"),
        ({"regulariser.name": "mine:Required"}, r"Own.weight needs a default"),
        ({"defense.name": "mine:Typed"}, "without a type, as in attacks = False"),
        ({"defense.name": "mine:Rule"}, r"subclass of arcl_tune.plugin.Defense"),
        ({"defense.name": "mine:Clean", "threat.train_steps": 2}, "no run would read"),
        ({"defense.name": "n_fgsm", "threat.train_steps": 2}, "no run would read"),
    ],
)
def test_what_cannot_run_is_refused(fixed, cause):
    with pytest.raises(InputError, match=cause):
        load({"fixed": fixed})


def test_a_plugin_needs_no_settings_and_decides_the_default_objective():
    assert load({"fixed": {"regulariser.name": "mine:Bare"}}).resolve({})["regulariser.name"]
    for name, objective in {"mine:Loss": "balanced_faa", "mine:Clean": "clean_faa"}.items():
        assert load({"fixed": {"defense.name": name}}).objectives == [f"val/class_il/{objective}"]


def test_a_learner_that_refuses_the_defense_none_needs_no_regulariser():
    fixed = {"learner.name": "mine:Defended"}
    assert load({"fixed": fixed}).resolve({})["regulariser.name"] == "none"
    with pytest.raises(InputError, match="it needs an attack"):
        load({"fixed": fixed | {"defense.name": "none"}})


def test_the_norm_counts_as_part_of_what_a_score_measures():
    norms, clean = (
        {"space": {"threat.norm": ["linf", "l2"]}},
        {"objective": "val/class_il/clean_faa"},
    )
    with pytest.raises(InputError, match="changes what the objective measures"):
        load(norms)
    with pytest.raises(InputError, match="affects neither training nor the objective"):
        load(norms | {"fixed": {"defense.name": "none"}})
    with pytest.raises(InputError, match="variants could not be compared"):
        load({"variants": {"a": {}, "b": {"threat.norm": "l2"}}, "space": {"train.lr": [1, 2]}})
    assert set(taken(load(norms | clean), "threat.eps")) == {"0.15", repr(128 / 255)}
    one_step = {"fixed": {"defense.name": "n_fgsm"}, "space": {"threat.eps": [0.1, 0.2]}}
    assert load(one_step | clean).point_count == 2


def test_a_single_step_defense_may_be_told_its_one_step():
    fixed = {"defense.name": "n_fgsm", "raer.enabled": True}
    values = load({"fixed": fixed | {"threat.train_steps": 1}}).resolve({})
    assert values == load({"fixed": fixed}).resolve({}) and values["raer.rho"] == 1
    with pytest.raises(InputError, match="no run would read"):
        load({"fixed": fixed, "space": {"threat.train_steps": [1, 2]}})


def test_each_switch_comes_after_those_that_decide_whether_it_is_read():
    order = list(SWITCHES)
    pairs = [(c.switch, key) for key in order for c in KEYS[key].conditions]
    for first, later in [
        *pairs,
        ("learner.name", "buffer.policy"),
        ("learner.name", "train.schedule"),
    ]:
        assert order.index(first) < order.index(later)


def test_each_method_reads_a_key_by_its_own_type_and_bounds():
    own = {"ours": WHOLE | {"learner.margin": 2}, "xder": XDER | {"learner.margin": 0.5}}
    worded = {"worded": {"learner.name": "mine:Worded", "learner.margin": "Wide"}}
    assert taken(load({"variants": own | worded}), "learner.margin") == ["2", "0.5", "'wide'"]
    study = {"fixed": {"learner.margin": 0.5}, "variants": own | {"xder": XDER}}
    assert taken(load(study), "learner.margin") == ["2", "0.5"]
    assert taken(load(BOTH, {"learner.margin": 3}), "learner.margin") == ["3", "3.0"]
    assert taken(load({"grid": EITHER | {"learner.margin": [3]}}), "learner.margin") == ["3", "3.0"]
    betas = {"a": {"defense.name": "mine:Loss", "defense.beta": -1}, "b": {"defense.beta": 9}}
    spec = load({"fixed": {"defense.name": "trades"}, "variants": betas})
    assert taken(spec, "defense.beta") == ["-1.0", "9.0"]


def test_each_variant_searches_a_range_in_its_own_type():
    spec = load(BOTH | {"space": RANGE, "start": [{"learner.margin": 2}]})
    ours, xder = spec.model_validate_json(spec.model_dump_json()).searches().values()
    assert ours.point_count == 5 and repr(ours.start) == "[{'learner.margin': 2}]"
    assert 0.5 in xder.space["learner.margin"] and repr(xder.start[0]["learner.margin"]) == "2.0"


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        (BOTH | {"fixed": {"learner.margin": 0.5}}, "whole number .as mine:Whole reads"),
        (BOTH | {"fixed": {"learner.margin": -1}}, "out of range.*as xder reads"),
        (BOTH | {"grid": {"learner.margin": [1, 0.5]}}, "as mine:Whole reads"),
        (BOTH | {"space": {"learner.margin": [1, -1]}}, "as xder reads"),
        (BOTH | {"space": RANGE, "start": [{"learner.margin": 0.5}]}, "as mine:Whole reads"),
        ({"space": EITHER | RANGE}, "mine:Whole reads this as .*step: 1.* but xder as"),
        (
            {"fixed": {"defense.beta": 6}, "grid": {"defense.name": ["mine:Loss", "trades"]}},
            "as mine:Loss reads",
        ),
    ],
)
def test_a_value_that_suits_only_some_methods_is_refused_with_the_name(study, cause):
    with pytest.raises(InputError, match=cause):
        load(study)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_subclass_has_the_defaults_of_its_built_in_learner(preset):
    given = {"lider.enabled": True}
    for name in LEARNERS:
        values = resolve(preset, given | {"learner.name": f"mine:Like_{name}"})
        assert values | {"learner.name": name} == resolve(preset, given | {"learner.name": name})


def test_a_subclass_keeps_the_default_that_it_overrides():
    values = resolve("cifar100_lider", {"learner.name": "mine:Lighter"})
    assert [values[k] for k in ("train.lr", "learner.w_logits", "learner.w_labels")] == [
        0.03,
        0.3,
        0.01,
    ]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    {
        "num_samples": "trials",
        "n_trials": "trials",
        "param_space": "space",
        "metric": "objective",
    }.items(),
)
def test_a_key_of_ray_tune_or_optuna_gets_ours_as_a_hint(theirs, ours):
    with pytest.raises(InputError, match=f"{theirs}: unknown key; did you mean {ours}"):
        load({theirs: 4})
