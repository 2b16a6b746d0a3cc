"""A launch after the code of stored runs has changed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import arcl_tune
from arcl_tune.analysis.health import findings_of, health_of
from arcl_tune.config.plugins import named_digest
from arcl_tune.config.sources import PACKAGE
from arcl_tune.errors import InputError
from arcl_tune.study.runs.load import StoredRun, reload_data
from arcl_tune.study.setup.code_changes import describe_changes
from arcl_tune.study.store.code import is_current
from arcl_tune.study.store.folder import StudyFolder
from tests.study.helpers import CPU, Bench, digits_file, edit_json, without_ray, write_study_file
from tests.study.projects import BLOCKS, MINE, TINY, contents, only_run, project

__all__ = ["project"]

KEPT = "kept after a change of code"
MLP = {"name": "s", "fixed": TINY | {"backbone.name": "mine:mlp"}, "grid": {"train.lr": [0.1]}}
MLP["seeds"] = [0]
SCALED = MLP | {"fixed": TINY | {"learner.name": "learner:Scaled"}}


def scores(results):
    return [(run.matrices, [task.loss for task in run.tasks]) for _, run in results.snapshot.runs]


def test_an_edit_of_a_helper_module_stops_the_same_command_until_it_is_told(project):
    narrow = project.train()
    project.edit("blocks.py", "def body(pixels):", 'def body( pixels ):  # a\n    """Layers."""')
    assert project.train().path == narrow.path and len(project.trained) == 1
    project.widen()
    before = contents(narrow.path)
    with pytest.raises(InputError, match=r"1 run:\n  blocks\.py\nThe runs are:\n  trial 0, seed 0"):
        project.train()
    assert contents(narrow.path) == before
    wide = project.train(retrain=True)
    assert scores(wide) == scores(project.train(root="fresh")) != scores(narrow)
    (former,) = narrow.path.glob("set-aside/*")
    run_folder = next(narrow.path.glob("runs/*"))
    assert {p.name: c for p, c in contents(former).items()} == {
        p.name: c for p, c in before.items() if p.parent == run_folder
    }


def test_retrain_trains_only_the_runs_that_load_the_changed_file(project):
    variants = {"ours": {"backbone.name": "mine:mlp"}, "theirs": {"learner.name": "learner:Scaled"}}
    variants |= {name: {"learner.name": name} for name in ("er", "sgd")}
    study = {"name": "s", "fixed": TINY, "variants": variants, "seeds": [0, 1, 2]}
    first, count = project.launch(study)
    assert count == 12
    project.edit("mine.py", "shape.channels *", "1 *")
    with pytest.raises(
        InputError, match=r"3 runs:\n  mine\.py\n.*\n  trial 0, seeds 0, 1, 2: ours"
    ):
        project.launch(study)
    second, count = project.launch(study, retrain=True)
    assert count == 3 and second.snapshot.runs[3:] == first.snapshot.runs[3:]
    assert second.snapshot.trials[0].record == first.snapshot.trials[0].record
    assert all(is_current(run) for _, run in second.snapshot.runs)
    assert project.launch(study, retrain=True)[1] == 0


def test_kept_runs_are_shown_and_are_asked_about_again_only_after_another_change(project):
    project.launch(MLP)
    project.write("blocks.py", f"{BLOCKS}\nA = 1")
    assert "blocks.py" in describe_changes(StudyFolder("studies/s").snapshot().runs)
    kept, count = project.launch(MLP, keep_runs=True)
    assert count == 0 and not is_current(only_run(kept))
    assert describe_changes(kept.snapshot.runs) is None
    extended, count = project.launch(MLP | {"seeds": [0, 1]})
    assert count == 1 and health_of(extended.snapshot).findings[KEPT] == 1
    assert "trained by other code" not in health_of(extended.snapshot).findings
    project.write("blocks.py", f"{BLOCKS}\nA = 2")
    with pytest.raises(InputError, match="trained 2 runs"):
        project.launch(MLP | {"seeds": [0, 1]})
    project.write("blocks.py", BLOCKS)
    restored, count = project.launch(MLP | {"seeds": [0, 1]}, retrain=True)
    assert count == 1 and KEPT not in health_of(restored.snapshot).findings


def test_a_checkpoint_is_asked_about_and_if_kept_is_never_current(project, tmp_path):
    Bench(tmp_path / "studies", MLP, []).run(stop_after_tasks=1)
    project.write("blocks.py", f"{BLOCKS}\nA = 1")
    with pytest.raises(InputError, match=r"blocks\.py"):
        project.launch(MLP)
    run = only_run(project.launch(MLP, keep_runs=True)[0])
    assert run.status == "finished" and not is_current(run) and project.launch(MLP)[1] == 0
    project.write("blocks.py", BLOCKS)
    assert not is_current(run)


@pytest.mark.parametrize(
    "field",
    ["scale: float = 0.25", "scale: float = 1.0\n    other: int = 3", "pass"],
    ids=["changed", "added", "removed"],
)
def test_a_learners_own_defaults_are_code(project, field):
    first, _ = project.launch(SCALED)
    shutil.copytree("studies", "kept")
    project.edit("learner.py", "scale: float = 1.0", field)
    with pytest.raises(InputError, match=r"learner\.py\n(.*\n)?The runs"):
        project.launch(SCALED)
    retrained, count = project.launch(SCALED, retrain=True)
    fresh, _ = project.launch(SCALED, root="fresh")
    assert count == 1 and scores(retrained) == scores(fresh)
    assert retrained.snapshot.runs[0][0] == fresh.snapshot.runs[0][0]

    longer = SCALED | {"seeds": [0, 1]}
    kept, count = project.launch(longer, root="kept", keep_runs=True)
    assert count == 1 and kept.is_complete and scores(kept)[0] == scores(first)[0]
    assert getattr(project.trained[-1].learner, "scale", 1) == 1
    assert project.launch(longer, root="kept")[1] == 0
    benchmarks = reload_data(kept.snapshot.study.spec, kept.snapshot.runs, {})
    stored = StoredRun(StudyFolder(kept.path), *kept.snapshot.runs[0])
    assert stored.load(*benchmarks.values(), CPU).settings.learner.name == "learner:Scaled"


def test_a_kill_during_retrain_loses_nothing_and_halving_judges_anew(project, monkeypatch):
    study = {"name": "s", "fixed": MLP["fixed"], "space": {"train.lr": [0.3, 1e-6, 1e-5]}}
    study |= {"start": [{"train.lr": lr} for lr in study["space"]["train.lr"]], "trials": 3}
    study |= {"seeds": [0, 1], "stopping": {"over": "seeds"}}
    first, trained = project.launch(study)
    assert first.snapshot.counts["pruned"]
    project.widen()
    rename, moved = Path.rename, []

    def dies_after_one(source, target):
        if moved:
            raise KeyboardInterrupt
        moved.append(rename(source, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", dies_after_one)
        project.launch(study, retrain=True)
    assert not arcl_tune.status(first.path).snapshot.counts["pruned"]
    with pytest.raises(InputError, match=f"trained {trained - 1} runs"):
        project.launch(study)
    retrained, _ = project.launch(study, retrain=True)
    assert scores(retrained) == scores(project.launch(study, root="fresh")[0])
    assert len(list(first.path.glob("set-aside/*/final.pt"))) == trained


def test_new_defaults_do_not_lead_a_trial_to_the_stale_runs_of_a_dropped_one(project):
    project.launch(SCALED | {"variants": {"ours": {}, "strong": {"learner.scale": 2}}})
    project.edit("learner.py", "float = 1.0", "float = 2.0")
    project.edit("learner.py", "new.losses.mean()", "new.losses.sum()")
    study = SCALED | {"variants": {"ours": {}}}
    results, count = project.launch(study, retrain=True)
    assert count == 1 and scores(results) == scores(project.launch(study, root="fresh")[0])


def test_a_new_trial_does_not_inherit_the_stale_runs_of_a_dropped_one(project):
    search = {"name": "s", "fixed": MLP["fixed"], "space": {"train.lr": [0.1]}, "seeds": [0]}
    project.launch(search | {"variants": {"a": {}}})
    project.widen()
    variants = {"a": {"train.momentum": 0.5}, "b": {"train.momentum": 0}}
    results, count = project.launch(search | {"variants": variants})
    assert count == 2 and all(is_current(run) for _, run in results.snapshot.runs)


def test_a_fixed_setting_of_a_plug_in_is_never_taken_for_its_default(project):
    fixed = SCALED | {"fixed": SCALED["fixed"] | {"learner.scale": 3}}
    project.launch(fixed)
    with pytest.raises(InputError, match=r"different experiment.*\n  learner.scale: 3.0 -> 1.0"):
        project.launch(SCALED)
    with pytest.raises(InputError, match=r"learner.name: learner:Scaled -> er"):
        project.launch(SCALED | {"fixed": TINY})
    for scale, expected in ((4, 2), (4, 0), (3, 0)):
        variants = {"default": {}, "strong": {"learner.scale": scale}}
        results, count = project.launch(SCALED | {"variants": variants})
        had = {t.variant: run.settings["learner.scale"] for t, run in results.snapshot.runs}
        assert count == expected and had == {"default": 1, "strong": scale}


def test_a_kept_trial_is_confirmed_with_the_defaults_that_it_had(project):
    search = {"name": "s", "fixed": SCALED["fixed"], "space": {"train.lr": [0.1]}, "seeds": [0]}
    project.launch(search)
    project.edit("learner.py", "float = 1.0", "float = 0.05")
    path = project.launch(search, keep_runs=True)[0].path
    with without_ray():
        confirmed = arcl_tune.confirm(path, seeds=[5], progress=False, report=False)
    assert only_run(confirmed).settings["learner.scale"] == 1
    assert "learner.scale: 1.0" in (confirmed.path / "best.yaml").read_text()


def as_format_1(study):
    """Leave in a study only what format 1 recorded of its code."""
    digest = named_digest("mine:mlp")

    def with_the_plugins_digest(record):
        record["digests"] = {k: v for k, v in record["digests"].items() if not k.endswith(".py")}
        record["digests"]["mine:mlp"] = digest

    edit_json(study / "study.json", with_the_plugins_digest)
    for file in study.glob("runs/*/run.json"):
        edit_json(file, lambda record: record.pop("code"))


def test_a_run_of_format_1_resumes_unless_its_plugin_is_known_to_have_changed(project):
    as_format_1(path := project.launch(MLP)[0].path)
    project.write("mine.py", f"{MINE}\nA = 1")
    with pytest.raises(InputError, match=r"mine\.py"):
        project.launch(MLP)
    shutil.copytree("studies", "kept")
    project.launch(MLP, root="kept", keep_runs=True)
    assert health_of(project.launch(MLP, root="kept")[0].snapshot).findings[KEPT] == 1
    project.write("mine.py", MINE)
    assert KEPT not in health_of(project.launch(MLP, root="kept")[0].snapshot).findings
    resumed, count = project.launch(MLP)
    assert count == 0 and not is_current(only_run(resumed))
    project.widen()  # which is noticed from the first launch on
    with pytest.raises(InputError, match=r"1 run:\n  blocks\.py\n"):
        project.launch(MLP)
    assert is_current(only_run(project.launch(MLP, retrain=True)[0]))
    assert len(list(path.glob("set-aside/*"))) == 1


def test_a_model_is_loaded_only_with_its_own_plugin_or_a_kept_one(project, tmp_path):
    bench = Bench(tmp_path / "studies", MLP, [])
    bench.run()
    edit_json(bench.file("run.json"), lambda run: run["code"].update({"arcl_tune/metrics.py": "0"}))
    assert not bench.attack("pgd", 10).attack_errors  # the core may have been upgraded
    project.write("blocks.py", f"{BLOCKS}\nA = 1")
    for command in (lambda path: arcl_tune.evaluate(path, "rays"), arcl_tune.diagnose):
        with pytest.raises(InputError, match=r"^blocks\.py changed after trial 0, seed 0"):
            command(bench.folder.path)
    project.launch(MLP, keep_runs=True)
    assert bench.attack("pgd", 20).attacks["pgd"].images == 20


def test_scores_from_other_attack_code_are_named_and_can_be_replaced(project, tmp_path, caplog):
    bench = Bench(tmp_path / "studies", MLP | {"seeds": [0, 1]}, [])
    for seed in (0, 1):
        bench.run(seed=seed), bench.attack("pgd", seed=seed)
    stages = "arcl_tune/core/attacks/stages.py"
    edit_json(bench.file("run.json"), lambda r: r["attacks"]["pgd"]["code"].update({stages: "0"}))

    def found():
        return [f for f in findings_of(bench.folder.snapshot()) if f.kind.endswith("other code")]

    def evaluate():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("arcl_tune.api.evaluate.run_on_ray", lambda *_: bench.attack("pgd"))
            return arcl_tune.evaluate(bench.folder.path, "pgd", progress=False, report=False)

    evaluate()
    assert [(f.run.seed, stages in f.detail) for f in found()] == [(0, True)]
    assert f"{stages} changed after the attacks on 1 run" in caplog.text
    shutil.rmtree(bench.file("attacks"))
    assert "val/class_il/pgd_faa" in evaluate().snapshot.trials[0].means and not found()


EDITS_THE_CORE = """
import json, sys
from pathlib import Path
from unittest import mock

import arcl_tune
from tests.study.helpers import without_ray

def edit(name, old, new):
    file = Path(arcl_tune.__file__).with_name("core") / name
    assert old in file.read_text() and file.is_relative_to(Path.cwd())
    file.write_text(file.read_text().replace(old, new))

def attempt(command, *arguments, **options):
    try:
        return command(*arguments, progress=False, **options).is_complete
    except arcl_tune.InputError as error:
        return str(error)

study = json.loads(Path("s.yaml").read_text())
with without_ray(), mock.patch("arcl_tune.tracking.mirror.Mirror.sync"):
    said = [attempt(arcl_tune.sweep, study, report=False)]
    edit("learners/gss.py", "class Gss", "A = 1\\nclass Gss")
    edit("diagnostics/head_gradients.py", "\\nclass ", "\\nA = 1\\nclass ")
    edit("evaluation.py", "\\ndef evaluate(", "\\n# a comment\\ndef evaluate(")
    said.append(attempt(arcl_tune.sweep, study | {"seeds": [0, 1]}, report=False))
    edit("evaluation.py", "100 * ", "50 * ")
    said.append(attempt(arcl_tune.sweep, study | {"seeds": [0, 1, 2]}, report=False))
    said.append(attempt(arcl_tune.train, overrides=study["fixed"]))
print(json.dumps(said))
"""


def test_an_edit_of_the_core_is_noticed_in_a_copy_without_git(tmp_path):
    shutil.copytree(PACKAGE, "arcl_tune")
    Path("tests").symlink_to(Path(__file__).parents[1])
    write_study_file(Path("s.yaml"), MLP | {"fixed": TINY | digits_file("digits.npz")})
    done = subprocess.run([sys.executable, "-c", EDITS_THE_CORE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, unaffected, extended, in_the_same_process = json.loads(done.stdout)
    assert first is unaffected is True
    assert "trained 2 runs:\n  arcl_tune/core/evaluation.py\nThe runs" in extended
    assert "Restart Python" in in_the_same_process
