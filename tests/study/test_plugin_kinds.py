"""Studies with a plug-in defense, buffer policy or regulariser, or a subclass of a learner."""

import json
import shutil
from pathlib import Path

import pytest

import arcl_tune
from arcl_tune.analysis.comparisons import factorial
from arcl_tune.analysis.differences import differences
from arcl_tune.config.learners import LEARNER, LEARNERS
from arcl_tune.config.resolve import resolve
from arcl_tune.errors import InputError
from tests.study.helpers import SMALL, edit_json, following, without_ray
from tests.study.projects import contents, forget_modules, only_run, project

__all__ = ["project"]

TINY = SMALL | {"train.epochs": 1, "data.train_per_class": 4, "data.eval_per_class": 1}
TINY |= {"threat.eps": 0}
HEAD = """
from arcl_tune.plugin import *

class Own({base}Settings):
    weight: float = 1.0

class Method({base}):
    settings: Own
"""
BODIES = {
    "defense": HEAD.format(base="Defense")
    + "    def losses(self, outputs):\n"
    + "        return 1 * self.settings.weight * super().losses(outputs)",
    "buffer": HEAD.format(base="BufferPolicy")
    + "    def select(self, offer):\n"
    + "        return offer.keep(range(len(offer))[-int(1 * self.settings.weight) :])",
    "regulariser": HEAD.format(base="Regulariser")
    + "    def penalty(self, stream):\n"
    + "        return 1 * self.settings.weight * next(self.run.network.head.parameters()).norm()",
}
KEYS = {"defense": "defense.name", "buffer": "buffer.policy", "regulariser": "regulariser.name"}
NAMED = {section: {key: f"my_{section}:Method"} for section, key in KEYS.items()}
SWEEP = {"name": "s", "fixed": TINY, "variants": {"plain": {}} | NAMED, "seeds": [0]}
NEW_KEYS = ("buffer.policy", "regulariser.name", "train.optimizer", "train.schedule", "threat.norm")
QUIETLY = {"progress": False, "report": False}
WHOLE = """
from arcl_tune.plugin import *

class Own(ErSettings):
    margin: int = 1

class Whole(ExperienceReplay):
    settings: Own
"""


@pytest.fixture(autouse=True)
def plugins(project):
    for section, text in BODIES.items():
        project.write(f"my_{section}.py", text)


def by_variant(results):
    return {trial.record.variant: trial.runs[0] for trial in results.snapshot.trials}


def confirm(study, **options):
    with without_ray():
        return arcl_tune.confirm(study, seeds=[5], **QUIETLY, **options)


def test_an_edit_of_each_kind_stops_the_study_and_touches_only_its_runs(project):
    results, count = project.launch(SWEEP)
    assert count == 4 and {row["status"] for row in results.rows} == {"finished"}
    for section in KEYS:
        project.edit(f"my_{section}.py", "weight: float = 1.0", "weight: float = 2.0")
        before = contents("studies/s/runs")
        cause = rf"1 run:\n(?=[^$]*the default of {section}.weight)(?=[^$]*my_{section}.py)"
        with pytest.raises(InputError, match=cause):
            project.launch(SWEEP)
        assert contents("studies/s/runs") == before
        results, count = project.launch(SWEEP, retrain=True)
        assert count == 1 and getattr(project.trained[-1], section).weight == 2
    project.edit("my_buffer.py", "weight: float = 2.0", "weight: float = 2.0; more: int = 0")
    results, count = project.launch(SWEEP, keep_runs=True)
    assert count == 0 and [n for n, run in by_variant(results).items() if run.kept_with] == [
        "buffer"
    ]


def test_a_defense_that_gets_steps_of_its_own_is_recorded_without_the_threats(project):
    fixed = {key: value for key, value in TINY.items() if key != "threat.train_steps"}
    study = SWEEP | {"fixed": fixed, "variants": {"ours": NAMED["defense"]}}
    assert only_run(project.launch(study)[0]).settings["threat.train_steps"] == 10
    project.edit("my_defense.py", "= 1.0", "= 1.0; steps = 1")
    assert "threat.train_steps" not in only_run(project.launch(study, retrain=True)[0]).settings


def test_a_search_is_read_and_goes_on_when_its_plugins_are_gone(project, tmp_path):
    ours = {key: name for named in NAMED.values() for key, name in named.items()}
    space = {f"{section}.weight": [1, 2, 3] for section in KEYS} | {"train.lr": [0.01, 0.02, 0.03]}
    study = SWEEP | {"variants": {"plain": {}, "ours": ours}, "space": space, "trials": 2}
    rows = project.launch(study)[0].rows
    assert {row["status"] for row in rows} == {"finished"}
    forget_modules(tmp_path)
    for section in KEYS:
        Path(f"my_{section}.py").unlink()
    assert arcl_tune.status("studies/s").rows == rows
    assert len(json.loads(arcl_tune.export("studies/s"))) == 4
    arcl_tune.report("studies/s")
    assert "--set buffer.policy=my_buffer:Method" in Path("studies/s/report/index.html").read_text()
    rest = {"variants": {"plain": {}}, "space": {"train.lr": space["train.lr"]}}
    results, count = project.launch(study | rest)
    assert count == 0 and len(results.snapshot.dropped) == 2


def test_a_fixed_plugin_is_a_part_of_the_experiment(project):
    study = SWEEP | {"variants": {"a": {}}}
    project.launch(study | {"fixed": TINY | NAMED["buffer"]})
    with pytest.raises(InputError, match=r"buffer.policy: my_buffer:Method -> learner"):
        project.launch(study)


@pytest.mark.parametrize("section", KEYS)
def test_a_mistake_is_reported_with_its_line_before_anything_is_written(project, section):
    project.write("broken.py", BODIES[section] + "\n    def __init__(self, *given): 1 / 0")
    with pytest.raises(InputError, match=r"er with broken:Method .*broken.py:11: ZeroDivision"):
        project.launch(SWEEP | {"variants": {"a": {KEYS[section]: "broken:Method"}}})
    assert not Path("studies/s").exists()


def test_an_empty_subclass_gives_the_built_in_learners_result(project):
    classes = {name: LEARNER.implementation(name).__name__ for name in LEARNERS}
    lines = [f"class My{each}({each}): ..." for each in classes.values()]
    lines += ["class Unfit(Derpp):\n    settings: ErSettings"]
    project.write("mine.py", "\n".join(["from arcl_tune.plugin import *", *lines]))
    for name, each in classes.items():
        values = resolve("cifar10", {"learner.name": f"mine:My{each}"})
        assert values | {"learner.name": name} == resolve("cifar10", {"learner.name": name})
    with pytest.raises(InputError, match="its settings must subclass DerppSettings"):
        project.train({"learner.name": "mine:Unfit"})
    variants = {name: {"learner.name": name} for name in ("derpp", "mine:MyDerpp")}
    built_in, ours = by_variant(project.launch(SWEEP | {"variants": variants})[0]).values()
    assert [task.loss for task in ours.tasks] == [task.loss for task in built_in.tasks]
    assert ours.matrices == built_in.matrices


def test_a_new_parent_with_another_rate_is_another_experiment(project):
    project.write("mine.py", "from arcl_tune.plugin import *\nclass Mine(ExperienceReplay): ...")
    study = SWEEP | {"variants": {"a": {"learner.name": "mine:Mine"}}}
    project.launch(study)
    project.edit("mine.py", "ExperienceReplay", "ErAce")
    with pytest.raises(InputError, match=r"train.lr: 0.1 -> 0.03") as refusal:
        project.launch(study, retrain=True)
    results, count = project.launch(following(str(refusal.value), study), retrain=True)
    assert count == 1 and only_run(results).settings["train.lr"] == 0.1


def test_a_confirmation_reads_each_setting_by_its_own_method(project):
    project.write("mine.py", WHOLE)
    fixed = TINY | {"learner.name": "xder", "data.tasks": 2} | NAMED["regulariser"]
    fixed |= {"regulariser.weight": 0}
    project.launch({"name": "s", "fixed": fixed, "space": {"learner.margin": [0.5]}, "seeds": [0]})
    whole = {"learner.name": "mine:Whole"}
    with pytest.raises(InputError, match=r"--baseline: learner.margin: .*as mine:Whole reads"):
        confirm("studies/s", baseline=whole)
    runs = by_variant(confirm("studies/s", baseline=whole | {"learner.margin": 2})).values()
    assert [repr(run.settings["learner.margin"]) for run in runs] == ["2", "0.5"]


def test_a_winner_without_the_plugin_is_confirmed_without_its_settings(project):
    space = {"defense.name": ["at", "my_defense:Method"]}
    study = {"name": "s", "fixed": TINY | {"defense.weight": 2}, "space": space, "seeds": [0]}
    trials = project.launch(study)[0].snapshot.trials
    (plain,) = (t.record.number for t in trials if t.record.params["defense.name"] == "at")
    assert only_run(confirm("studies/s", trials=[plain])).settings["defense.name"] == "at"


def test_runs_without_the_newer_keys_have_their_defaults(project):
    def strip(record):
        for key in NEW_KEYS:
            del record["settings"][key]

    study = SWEEP | {"variants": {"plain": {}}}
    project.launch(study)
    for file in [*Path("studies/s").glob("runs/*/run.json"), *Path("studies/s").glob("trials/*")]:
        edit_json(file, strip)
    assert project.launch(study)[1] == 0
    assert only_run(project.launch(study | {"name": "other"})[0]).reused_from == "s"
    shutil.rmtree("studies/other")
    grid = {"train.optimizer": ["sgd", "adam"], "train.schedule": ["step", "cosine"]}
    results, count = project.launch(study | {"grid": grid})
    cells = results.snapshot.trials
    assert (
        count == 3
        and len(set(factorial(results.snapshot.study.spec, cells)[1]["train.optimizer"])) == 2
    )
    (cosine,) = (c for c in cells if list(c.record.params.values()) == ["sgd", "cosine"])
    assert differences(cells[:1], [cosine]) == {
        "train.lr_drops": (["none"], [None]),
        "train.schedule": (["step"], ["cosine"]),
    }
    confirmed = confirm("studies/s", trials=[0]).snapshot.trials[0].record
    assert confirmed.settings["train.optimizer"] == "sgd"
