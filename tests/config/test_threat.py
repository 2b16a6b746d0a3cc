"""The attack's steps, and the defaults that follow them."""

import pytest
from pytest import approx

from arcl_tune.config.study_file import Options, load_search, load_sweep, load_train
from arcl_tune.errors import InputError

CLEAN = "val/class_il/clean_faa"


def settings(**given):
    return load_train({"preset": "cifar10", "fixed": given}, Options()).resolve({})


@pytest.mark.parametrize(
    ("steps", "step_in_255ths", "rho"),
    [(1, 10, 1), (2, 5, 1), (3, 10 / 3, 2), (4, 2.5, 2), (5, 2, 3), (10, 2, 5), (21, 2, 11)],
)
def test_the_training_step_and_rho_follow_the_number_of_steps(steps, step_in_255ths, rho):
    values = settings(threat={"train_steps": steps}, raer={"enabled": True})
    assert 255 * values["threat.train_step_size"] == approx(step_in_255ths)
    assert (values["raer.rho"], values["threat.eval_step_size"]) == (rho, 2 / 255)


def test_they_follow_each_trial_of_a_search_and_each_cell_of_a_sweep():
    varied = {"threat.eps": [0.1, 0.2], "threat.train_steps": [1, 10]}
    fixed = {"raer.enabled": True}
    search = load_search({"fixed": fixed, "space": varied, "objective": CLEAN}, Options())
    sweep = load_sweep({"fixed": fixed, "grid": varied}, Options())
    for spec in (search, sweep):
        runs = [spec.resolve(cell.params) for cell in sweep.cells()]
        assert [run["threat.train_step_size"] for run in runs] == approx([0.125, 0.025, 0.25, 0.05])
        assert [run["raer.rho"] for run in runs] == [1, 5, 1, 5]


def test_given_values_stand_even_if_the_training_attack_is_weak():
    threat = {"train_steps": 1, "train_step_size": "2/255"}
    values = settings(threat=threat, raer={"enabled": True, "rho": 2})
    assert (values["threat.train_step_size"], values["raer.rho"]) == (2 / 255, 2)


def test_a_default_step_is_one_that_could_be_typed():
    step = settings(threat={"eps": 0.9, "train_steps": 1})["threat.train_step_size"]
    assert step == approx(1) and settings(threat={"train_step_size": step})


@pytest.mark.parametrize("eps", [1, 2, 3, 4, 7, 8, 16, 32])
def test_an_evaluations_steps_must_cross_the_whole_ball(eps):
    assert settings(threat={"eps": f"{eps}/255", "eval_step_size": f"{eps / 10}/255"})
    with pytest.raises(InputError, match="overstated") as refusal:
        settings(threat={"eps": f"{eps}/255", "eval_step_size": f"{eps / 10.1}/255"})
    advised = str(refusal.value).partition("at least ")[2].partition(",")[0]
    assert settings(threat={"eps": f"{eps}/255", "eval_step_size": advised})


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"fixed": {"threat.eval_step_size": "2/255"}}, "at least 0.015"),
        ({"fixed": {"threat.eval_step_size": 0.01}, "space": {"threat.eps": [0.05, 0.2]}}, "0.02"),
        ({"fixed": {"threat.train_step_size": 0}}, "never leaves"),
        ({"space": {"threat.train_step_size": {"low": 0, "high": 0.1}}}, "never leaves"),
        ({"fixed": {"threat.train_step_size": 0}, "space": {"threat.eps": [0, 0.1]}}, "never"),
    ],
)
def test_a_useless_step_is_refused_anywhere_in_the_space(study, message):
    with pytest.raises(InputError, match=message):
        load_search({"space": {"train.lr": [0.1]}, "objective": CLEAN} | study, Options())


def test_a_radius_of_0_needs_no_step():
    assert settings(threat={"eps": 0})["threat.train_step_size"] == 0


@pytest.mark.parametrize(("steps", "step_in_255ths"), [(1, 150), (5, 30), (10, 15), (20, 15)])
def test_l2_has_the_usual_steps(steps, step_in_255ths):
    values = settings(threat={"norm": "L2", "eps": "128/255", "train_steps": steps})
    assert 255 * values["threat.train_step_size"] == approx(step_in_255ths)
    assert 255 * values["threat.eval_step_size"] == approx(32)


@pytest.mark.parametrize("key", ["eps", "train_step_size", "eval_step_size"])
def test_only_under_l2_may_a_distance_exceed_1(key, tmp_path):
    assert settings(threat={"norm": "l2", key: 8})[f"threat.{key}"] == 8
    study = tmp_path / "sweep.yaml"
    study.write_text(f"grid:\n  threat.norm: [l2, linf]\n  threat.{key}: [0.5, 8]\n")
    with pytest.raises(InputError, match=r"(?s)sweep.yaml.{1,7}3.*did you mean 8/255\?"):
        load_sweep(study, Options())


def test_a_defense_without_an_l2_form_is_refused():
    with pytest.raises(InputError, match="defense n_fgsm has no L2 form"):
        settings(threat={"norm": "l2"}, defense={"name": "n_fgsm"})


@pytest.mark.parametrize("preset", ["quick", "cifar10"])
def test_l2_does_not_take_a_presets_linf_radius(preset):
    study = load_train({"preset": preset, "fixed": {"threat.norm": "l2"}}, Options())
    assert study.resolve({})["threat.eps"] == 128 / 255
