"""Which files make up a run's code, and that the recorded code is the code that ran."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from arcl_tune.config.resolve import resolve
from arcl_tune.config.sources import parse
from arcl_tune.study.ray.code_watch import CodeWatch
from arcl_tune.study.ray.dispatcher import Dispatcher
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.tuning import RecordSearcher
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.store.code import CodeOnDisk, Roots, is_core, is_current
from tests.study.helpers import Bench
from tests.study.projects import BLOCKS, LEARNER, TINY, forget_modules, only_run, project
from tests.study.simulated_cluster import SimulatedCluster

__all__ = ["project"]

FUNCTION = "def f(x):\n    if x:\n        return 1\n    return 2\n"


def own_files(run):
    return {key for key in run.code if not is_core(key)}


@pytest.mark.parametrize(
    ("text", "is_same"),
    [
        (f'"""A module."""\n# a comment\n\n{FUNCTION}', True),
        ("def f( x ):\r\n\t'A function.'\r\n\tif (x): return 0x1\r\n\treturn 2", True),
        (FUNCTION.replace("1", "1.0"), False),
        (FUNCTION.replace("1", "True"), False),
        (FUNCTION.replace("1", "'1'"), False),
        (FUNCTION.replace("    return 2", "        return 2"), False),
        (FUNCTION.replace("(x)", "(x"), False),
    ],
)
def test_only_the_meaning_of_a_file_counts(text, is_same):
    assert (parse(text.encode()).digest == parse(FUNCTION.encode()).digest) == is_same


def test_a_run_has_the_core_files_of_its_own_methods_only():
    def files(values):
        code = CodeOnDisk().code(Roots.of(resolve("quick", values)))
        return {key.removeprefix("arcl_tune/core/") for key in code}

    plain = files({})
    assert {"trainer.py", "evaluation.py", "attacks/pgd.py", "learners/er.py"} <= plain
    assert not [key for key in plain if key.startswith("diagnostics")]
    of_gss = {"learners/gss.py", "gradients.py", "layer_gradients.py"}
    assert files({"learner.name": "gss"}) - plain == of_gss
    assert files({"lider.enabled": True}) - plain == {"regularisers/lider.py"}
    assert files({"backbone.name": "resnet18"}) ^ plain == {
        *("backbones/resnet18.py", "backbones/small_cnn.py")
    }
    assert "diagnostics/head_gradients.py" in files({"record.head_gradients": True})


def test_every_way_of_importing_a_module_is_followed(project):
    for name in ("late", "literal", "computed", "unused", "script", "lib/by_path", "lib/hacked"):
        project.write(f"{name}.py", "X = 1")
    project.write("pkg/__init__.py", "")
    project.write("pkg/unused.py", "")
    project.write("pkg/parts/sibling.py", "import json, numpy")
    project.write("pkg/parts/inner.py", "from . import sibling\nfrom ..top import X")
    project.write("pkg/top.py", "X = 1")
    more = """
import sys
from importlib import import_module, util
import pkg.parts.inner

class Importing(Scaled):
    def end_task(self):
        import late
        import_module("literal"), import_module("comp" + "uted")
        spec = util.spec_from_file_location("anything", "lib/by_path.py")
        spec.loader.exec_module(util.module_from_spec(spec))
        sys.path.append(str(__import__("pathlib").Path("lib").absolute()))
        import hacked

if __name__ == "__main__":
    import script
"""
    project.write("learner.py", LEARNER + more)
    expected = {"learner", "late", "literal", "computed", "lib/by_path", "lib/hacked"}
    expected |= {"pkg/__init__", "pkg/top", "pkg/parts/inner", "pkg/parts/sibling"}
    for seed in (0, 1):  # the second run finds them imported already
        run = only_run(project.train({"learner.name": "learner:Importing"}, seed=seed))
        assert own_files(run) == {f"{name}.py" for name in expected}
    sys.path.pop(), sys.path.pop(), forget_modules(Path.cwd())
    project.write("unused.py", "X = 2")
    assert is_current(run)
    for name in expected:
        text = Path(f"{name}.py").read_text()
        project.write(f"{name}.py", f"{text}\nY = 2")
        assert not is_current(run), name
        project.write(f"{name}.py", text)


def test_a_worker_charges_no_run_with_the_modules_of_an_earlier_one(project):
    project.write("kind_a.py", ""), project.write("kind_b.py", "")
    choosing = """
import importlib
class Kinds(Own):
    kind: str = "a"
class Choosing(Scaled):
    settings: Kinds
    def begin_task(self):
        importlib.import_module(f"kind_{self.settings.kind}")
"""
    project.write("learner.py", LEARNER + choosing)
    variants = {k: {"learner.name": "learner:Choosing", "learner.kind": k} for k in "ab"}
    variants |= {"mlp": {"backbone.name": "mine:mlp"}, "plain": {}}
    results, _ = project.launch({"name": "s", "fixed": TINY, "variants": variants, "seeds": [0]})
    assert [own_files(run) for _, run in results.snapshot.runs] == [
        {"learner.py", "kind_a.py"},
        {"learner.py", "kind_b.py"},
        {"mine.py", "blocks.py"},
        set(),
    ]


def test_a_plugins_own_package_counts_where_it_is_installed_and_a_library_does_not(project):
    sys.path.append(str(site := Path("env/site-packages").absolute()))
    sys.path.append(str(editable := Path("elsewhere").absolute()))
    project.write(site / "ours/__init__.py", "")
    project.write(site / "ours/nets.py", "import theirs, linked\nfrom mine import mlp")
    project.write(site / "theirs.py", "")
    project.write(editable / "linked/__init__.py", "")
    run = only_run(project.train({"backbone.name": "ours.nets:mlp"}))
    assert own_files(run) == {
        *("ours/__init__.py", "ours/nets.py", "linked/__init__.py", "mine.py", "blocks.py")
    }


def test_a_project_can_be_moved_with_its_studies(project, tmp_path, monkeypatch):
    project.train(name="s")
    moved = tmp_path / "moved"
    moved.mkdir()
    for name in ("mine.py", "blocks.py", "studies"):
        shutil.move(name, moved / name)
    forget_modules(tmp_path)
    monkeypatch.chdir(moved)
    assert is_current(only_run(project.train(name="s"))) and len(project.trained) == 1


def test_a_notebook_trains_the_file_and_not_its_older_import(project):
    sys.path.append(str(Path.cwd()))
    importlib.import_module("mine")
    # Python's cached bytecode cannot tell these apart: they have the same size and time.
    stat = Path("blocks.py").stat()
    project.widen(7)
    os.utime("blocks.py", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert is_current(only_run(project.train(name="first")))
    assert sys.modules["mine"].blocks.body(3)[1].out_features == 7


@pytest.mark.parametrize("is_imported", [True, False])
def test_an_edit_during_a_run_never_reaches_it(project, tmp_path, is_imported):
    project.write("late.py", "X = 1")
    editing = f"""
from pathlib import Path
class Editing(Scaled):
    def begin_task(self):
        if self.run.task.past:
            Path("late.py").write_text("X = 2")
        if self.run.task.past or {is_imported}:
            import late
"""
    project.write("learner.py", LEARNER + editing)
    run = only_run(project.train({"learner.name": "learner:Editing"}))
    assert run.code["late.py"] == parse(b"X = 1").digest
    if is_imported:
        assert run.status == "finished" and sys.modules["late"].X == 1
    else:
        assert "late.py changed after the command had started" in run.error and len(run.tasks) == 1


def test_no_run_is_handed_out_after_an_edit(project, tmp_path, monkeypatch):
    study = {"fixed": TINY | {"backbone.name": "mine:mlp"}, "grid": {"train.lr": [0.1, 0.2]}}
    folder = Bench(tmp_path, study, []).folder
    watch = CodeWatch(record := folder.read_study(), record.spec.branch_settings(), is_attack=False)
    pool = SimulatedCluster(monkeypatch, {"CPU": 2}).pool()
    dispatcher = Dispatcher(folder, TrialQueue(folder, 2), pool, print)
    searcher = RecordSearcher(dispatcher, watch, Launch(folder.path, {}))
    project.write("blocks.py", f"# a comment{BLOCKS}"), project.write("learner.py", "A = 1")
    assert searcher.suggest("first")["trial"] == 0
    project.widen()
    assert searcher.suggest("second") == searcher.FINISHED and watch.edited() == ["blocks.py"]


def test_a_new_worker_does_not_resume_a_checkpoint_with_an_edited_helper(project, tmp_path):
    study = {"fixed": TINY | {"backbone.name": "mine:mlp"}, "space": {"train.lr": [0.1]}}
    bench = Bench(tmp_path, study, [{"train.lr": 0.1}])
    bench.run(stop_after_tasks=1)
    project.edit("blocks.py", "ReLU", "Tanh"), forget_modules(tmp_path)
    assert "blocks.py changed after" in bench.run().error
    project.write("blocks.py", BLOCKS), forget_modules(tmp_path)
    assert is_current(run := bench.run()) and run.status == "finished"
