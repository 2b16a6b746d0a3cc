import codecs
import re
from pathlib import Path

import pytest

from arcl_tune.config.study_file import Options, load_search, load_train
from arcl_tune.errors import InputError

CLEAN = """\
preset: quick
fixed:
  defense.name: trades
  aflc.enabled: true
  train.lr: 0.001
space:
  aflc.alpha: {low: 0, high: 7}
  buffer.size: [10, 50]
seeds: [0, 1]
"""


def load(content, **options):
    Path("s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_search("s.yaml", Options(**options))


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n"),
        f"---\n{CLEAN}...\n",
        edited("0.001", "1e-3"),
        edited("0.001", "1/1000"),
        edited("0.001", "'.001'"),
        edited("trades", "TRADES"),
        edited("true", "Yes"),
        edited("[10, 50]", "[5e1, 010]"),
        edited("[0, 1]", "0, 1"),
        edited("  aflc.enabled: true", "  aflc:\n    enabled: on"),
        edited("  train.lr: 0.001", "  <<: {train.lr: 0.001, defense.name: at}"),
        edited("low: 0", "low: &zero 0").replace("[0, 1]", "[*zero, 1]"),
    ],
)
def test_a_file_as_people_save_it_is_the_clean_file(content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("aflc.alpha", "aflc.alpah", "7: space.aflc.alpah: unknown key; did you mean aflc.alpha?"),
        ("train.lr", "lr", "5: fixed.lr: unknown key; did you mean train.lr?"),
        ("seeds", "seed", "9: seed: unknown key; did you mean seeds?"),
        ("trades", "trade", "3: fixed.defense.name: unknown value 'trade'; did you mean trades?"),
        ("quick", "cifar", "1: preset: unknown value 'cifar'; did you mean cifar10?"),
        (
            "train.lr: 0.001",
            "aflc.enabled: no",
            "5: aflc.enabled: duplicate key; first at s.yaml:4",
        ),
        (
            "train.lr: 0.001",
            "aflc: {enabled: no}",
            "5: fixed.aflc.enabled: aflc.enabled is given t",
        ),
        ("train.lr: 0.001", "threat.eps: 8", "did you mean 8/255?"),
        ("train.lr: 0.001", "train.epochs: 2.5", "5: fixed.train.epochs: '2.5' is not a whole"),
        (
            "train.lr: 0.001",
            "aflc.alpha: 1",
            "5: fixed.aflc.alpha: this setting is searched at s.yaml:7",
        ),
        ("train.lr: 0.001", "data.tasks: 3", "5: fixed.data.tasks: 10 classes do not divide"),
        ("train.lr: 0.001", "data.name: npz", "5: fixed.data.name: data.name: npz needs data.path"),
        ("train.lr: 0.001", "data.path: nowhere", "nowhere does not exist"),
        (
            "train.lr: 0.001",
            "raer.rho: 3",
            "5: fixed.raer.rho: no run would read this setting; set r",
        ),
        (
            "train.lr: 0.001",
            "learner: er",
            "5: fixed.learner: this is a group of settings; set one of",
        ),
        ("  train.lr", "\ttrain.lr", "5: this is not valid YAML"),
        ("  train.lr", "train.lr", "5: train.lr: settings belong under fixed or space"),
        ("  train.lr", "\xa0\xa0train.lr", "no-break space"),
        ("0.001", "0,001", "'0,001' is not a number"),
        ("0.001", "true", "'true' is not a number"),
        ("0.001", ".nan", "is not a number"),
        ("0.001", "1/0", "not a finite number"),
        ("0.001", "-1", "it must be greater than 0"),
        ("0.001", "", "5: fixed.train.lr: this key has no value"),
        ("0.001", "[1, 2]", "takes a single value"),
        (
            "true",
            "false",
            "7: space.aflc.alpha: no run would read this setting; set aflc.enabled: t",
        ),
        ("buffer.size: [10, 50]", "learner.name: [er, sgd]", "sgd cannot take aflc, because it"),
        ("buffer.size: [10, 50]", "threat.eps: [0.1, 0.2]", "could not be ranked"),
        ("[10, 50]", "[10, 10.0]", "10 is listed twice"),
        ("[10, 50]", "[]", "the list is empty"),
        ("[10, 50]", "10", "a single value belongs under fixed"),
        ("low: 0", "low:0", "put a space after the colon"),
        ("low: 0", "low: 9", "low (9.0) must be below high (7.0)"),
        ("low: 0", "log: true, low: 0", "a log range needs low above 0"),
        ("low: 0", "step: 2, low: 0", "do not land on high"),
        ("[0, 1]", "3", "list the seeds themselves"),
        ("[0, 1]", "[1, 1]", "1 is listed twice"),
        ("seeds: [0, 1]", "trials: 1e9", "less than or equal to 100000"),
        ("seeds: [0, 1]", "split: test", "never reads the test split"),
        ("seeds: [0, 1]", "objective: test/class_il/clean_faa", "never reads the test split"),
        ("seeds: [0, 1]", "objective: clean_faa", "did you mean val/class_il/clean_faa or val/t"),
        ("seeds: [0, 1]", "start: [{aflc.alpha: 8}]", "8.0 is outside the space"),
        ("seeds: [0, 1]", "start: [{train.lr: 1}]", "is not searched"),
        ("seeds: [0, 1]", "name: ../up", "cannot name a folder"),
        ("seeds: [0, 1]", "resources: {gpus: 2}", "a run trains on one GPU"),
        ("seeds: [0, 1]", "resources: {cpus: 1.5}", "above 1, it must be a whole number"),
        ("seeds: [0, 1]", "resources: {gpus: 0.001}", "resources.gpus: 0.001 is out of range"),
        ("seeds: [0, 1]", "sampler: {startup_trials: 1}", "greater than or equal to 2"),
        ("seeds: [0, 1]", "stopping: {factor: 11}", "stopping.factor: 11 is out of range"),
        ("seeds: [0, 1]", "checkpoint_minutes: -1", "greater than or equal to 0"),
        ("[0, 1]", "[0, -1]", "seeds: -1 is out of range"),
        ("seeds: [0, 1]", "---\ntrials: 3", "a second document"),
        ("seeds: [0, 1]", "seeds: " + "[" * 20 + "]" * 20, "nested more than 16"),
        ("seeds: [0, 1]", "#" * 300_000, "at most 256 KiB"),
        (CLEAN, "# nothing", "the file is empty"),
        (CLEAN, "preset: quick", "a search needs a space"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(old, new, message):
    with pytest.raises(InputError, match=rf"^s\.yaml.*{re.escape(message)}"):
        load(edited(old, new))


def test_an_alias_bomb_is_never_expanded():
    levels = [f"&a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 40)]
    with pytest.raises(InputError, match="more than 1,000,000 values"):
        load(edited("[10, 50]", f"[&a0 [1], {', '.join(levels)}]"))
    wide = f"{{{', '.join(f'k{n}: 1' for n in range(8000))}}}"
    with pytest.raises(InputError, match="more than 1,000,000 values"):
        load(f"a: &a {wide}\nb: {{<<: [{'*a, ' * 40_000}]}}")


def test_a_no_break_space_is_named_as_the_cause():
    with pytest.raises(InputError, match="no-break spaces"):
        load("name: mine\npreset:\N{NO-BREAK SPACE}quick\ntrials: 3\n")


def test_a_comma_that_may_be_part_of_a_number_is_refused():
    with pytest.raises(InputError, match="is 5,120 one number or two"):
        load(edited("[10, 50]", "[10, 50, 5,120]"))
    assert load(edited("[10, 50]", "[10,50]")) == load(edited("[10, 50]", "[10 ,50]"))


def test_steps_of_a_fraction_land_on_the_fractions_as_typed():
    study = {
        "space": {"threat.train_step_size": {"low": "2/255", "high": "16/255", "step": "2/255"}}
    }
    size = load_search(study, Options()).space["threat.train_step_size"]
    assert [size.value_at(index) for index in range(8)] == [n / 255 for n in range(2, 17, 2)]


def test_rho_is_checked_at_the_top_of_its_range():
    study = {"fixed": {"raer.enabled": True}, "space": {"raer.rho": {"low": 0, "high": 12}}}
    with pytest.raises(InputError, match="11 already admits every example"):
        load_search(study, Options())


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (
            {"fixed": {"defense.name": "none"}, "space": {"threat.eps": [0.1, 0.2]}},
            "affects neither training nor the objective",
        ),
        ({"fixed": {"threat.eval_step_size": 0}, "space": {"train.lr": [1]}}, "overstated"),
        (
            {
                "space": {"defense.name": ["at", "trades"], "defense.beta": [1, 6]},
                "start": [{"defense.beta": 6}],
            },
            "give this starting point defense.name: trades",
        ),
    ],
)
def test_a_study_that_would_mislead_is_refused(study, message):
    with pytest.raises(InputError, match=message):
        load_search(study, Options())


def test_later_layers_win():
    def rate(study=None, **overrides):
        options = Options(preset="cifar100", overrides=overrides)
        return load_train(study, options).resolve({})["train.lr"]

    sgd, in_file = {"name": "sgd"}, {"fixed": {"train.lr": 0.5}}
    assert (rate(), rate(learner=sgd), rate(in_file, learner=sgd)) == (0.1, 0.03, 0.5)
    assert rate(in_file, train={"lr": "1/4"}) == 0.25


def test_defaults_follow_the_threat_and_the_data():
    values = load(CLEAN, preset="cifar10", overrides={"threat.eps": "4/255"}).resolve({})
    assert values["threat.train_step_size"] == values["threat.eval_step_size"] == 1 / 255
    assert values["data.augment"] == "crop_flip"
    assert load(CLEAN).resolve({})["data.augment"] == "none"
    assert "raer.rho" not in values


def test_the_name_follows_the_file_and_the_preset():
    assert load(CLEAN).name == "s"
    assert load(CLEAN, preset="cifar10").name == "s-cifar10"
    assert load(CLEAN, preset="cifar10", name="mine").name == "mine"


def test_set_on_a_searched_key_is_refused():
    with pytest.raises(InputError, match=r"^--set: aflc\.alpha: this setting is searched"):
        load(CLEAN, overrides={"aflc.alpha": 1})


def test_the_default_objective_follows_the_defense():
    def objective(defenses, **extra):
        return load_search({"space": {"defense.name": defenses}} | extra, Options()).objectives

    assert objective(["none"]) == ["val/class_il/clean_faa"]
    assert objective(["none", "at"]) == ["val/class_il/balanced_faa"]
    with pytest.raises(InputError, match="needs at least two tasks"):
        objective(["at"], fixed={"learner.name": "joint"}, objective="val/task_il/clean_forgetting")


@pytest.mark.parametrize(
    "written", ["[35/50, 45/50]", "[0.9, 0.7]", "0.7, 0.9", "'[0.7,0.9]'", "\n    - 0.7\n    - .9"]
)
def test_a_list_as_people_write_it(written):
    spec = load(edited("train.lr: 0.001", f"train.lr_drops: {written}"))
    assert spec.fixed["train.lr_drops"] == "0.7,0.9"


def test_lists_can_be_searched_and_switch_their_factor_on():
    space = {"train.lr_drops": ["none", [0.5], [0.5, 0.8]], "train.lr_drop_factor": [0.1, 0.5]}
    assert load_search({"space": space}, Options()).point_count == 1 + 2 + 2


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"train.lr_drops": [35, 45]}, "such as [35/50, 45/50]"),
        ({"data.class_order": "random"}, "or give label or seed"),
        ({"data.name": "cub200"}, "needs data.path, set to the folder CUB_200_2011"),
        ({"learner.name": "icarl", "buffer.size": 9}, "must be at least 10, not 9"),
        ({"learner.name": "der", "buffer.poison": 0.1}, "a learner.name other than der"),
        ({"learner.name": "der", "learner.w_labels": 1}, "learner.name: derpp or xder or xder_rpc"),
        ({"learner.name": "gdumb", "train.lr_drops": 0.5}, "a learner.name other than gdumb"),
        ({"buffer.size": 0}, "learner er needs a buffer.size of at least 1"),
        ({"learner.name": "flair", "buffer.size": 0, "raer.enabled": True}, "raer needs a buffer"),
        ({"buffer.poison": 0.1, "data.tasks": 10}, "a task here has one class"),
        ({"ewc.enabled": True, "data.tasks": 1}, "ewc protects past tasks"),
        (
            {"defense.name": "none", "lider.enabled": True, "lider.inputs": "adversarial"},
            "a defense.name other than none",
        ),
    ],
)
def test_settings_without_a_meaning_are_refused(fixed, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_train({"fixed": fixed}, Options())


def test_each_learner_of_a_search_has_its_own_defaults_and_only_its_own_settings():
    space = {"learner.name": ["er", "derpp", "icarl"], "buffer.size": [200, 5120]}
    spec = load_search({"preset": "cifar10", "space": space}, Options())

    def own(name, size):
        values = spec.resolve({"learner.name": name, "buffer.size": size})
        return [v for k, v in values.items() if k == "train.lr" or k.startswith("learner.w_")]

    assert own("er", 200) == own("er", 5120) == [0.1]
    assert (own("derpp", 200), own("derpp", 5120)) == ([0.1, 0.5, 0.03], [0.1, 1, 0.03])
    assert (own("icarl", 200), own("icarl", 5120)) == ([1e-5, 0.1], [1e-5, 0.03])
