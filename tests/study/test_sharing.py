"""Runs that a study takes from the studies beside it."""

import errno
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import arcl_tune
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.core.trainer import Trainer
from arcl_tune.metrics import metric_names
from arcl_tune.study.setup.sharing import Donors, take_finished_runs
from arcl_tune.study.store import files, run_copy
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.tensors import load_tensors, save_tensors
from tests.study.helpers import (
    SMALL,
    Bench,
    diagnose_without_report,
    digits_file,
    edit_json,
    without_ray,
)

SHIPPED = Path(__file__).parents[2] / "search_spaces"
MI_ET_AL = [*sorted(SHIPPED.glob("mi_*.yaml")), SHIPPED / "ablation_components.yaml"]
KEEPING = SMALL | {"record.task_weights": True}
QUIETLY = {"progress": False, "report": False}


@pytest.fixture(autouse=True)
def without_mlflow(monkeypatch):
    monkeypatch.setattr("arcl_tune.api.launch.mirrored", mock.MagicMock())


@contextmanager
def counting_trainings():
    """Yields a list that gains an entry for each training that reaches its end."""
    ended, train_epoch = [], Trainer.train_epoch

    def counted(trainer):
        result = train_epoch(trainer)
        ended.extend([trainer.settings] if trainer.finished else [])
        return result

    with without_ray(), mock.patch.object(Trainer, "train_epoch", counted):
        yield ended


def results_of(rows):
    """The rows without what differs between two trainings of one run."""
    apart = ("finished_at", "seconds", "reused_from", "first_task_from")
    return [{key: value for key, value in row.items() if key not in apart} for row in rows]


def one_run(root, name, values=None, **fields):
    """A study of one run, which has not started."""
    study = {"name": name, "fixed": KEEPING | (values or {}), "variants": {"er": {}}, "seeds": [0]}
    return Bench(root, study | fields, points=[])


def record(bench):
    return bench.folder.snapshot().trials[0].runs[0]


def take(bench):
    return Donors(bench.folder).take(bench.folder.read_trial(0), 0)


def content(folder):
    """Each file's inode and bytes."""
    return {f: (f.stat().st_ino, f.read_bytes()) for f in folder.rglob("*") if f.is_file()}


@pytest.fixture(scope="module")
def attacked(tmp_path_factory):
    bench = one_run(tmp_path_factory.mktemp("root"), "donor")
    bench.run(), bench.attack("pgd", images=20)
    return bench.folder.path


@pytest.fixture
def donor(attacked, tmp_path):
    """A study under tmp_path, with one finished run and one attack on it."""
    shutil.copytree(attacked, tmp_path / "donor")
    return one_run(tmp_path, "donor")


@pytest.fixture
def taker(tmp_path):
    return one_run(tmp_path, "taker")


def test_the_sweeps_of_mi_et_al_have_60_cells_of_which_46_are_distinct():
    specs = [load_sweep(file, Options("cifar10")) for file in MI_ET_AL]
    cells = [frozenset(s.resolve(cell.params).items()) for s in specs for cell in s.cells()]
    assert (len(specs), len(cells), len(set(cells))) == (7, 60, 46)


def test_sweeps_under_one_root_train_each_run_once_and_give_the_rows_of_separate_roots():
    names = ["mi_alpha", "ablation_components", "mi_datasets"]
    options = {"overrides": SMALL | {"train.epochs": 1}, "seeds": [0], **QUIETLY}

    def sweep(name, root):
        return arcl_tune.sweep(SHIPPED / f"{name}.yaml", root=root, **options).rows

    with counting_trainings() as together:
        shared = [row for name in names for row in sweep(name, "one")]
    with counting_trainings() as apart:
        separate = [row for name in names for row in sweep(name, name)]
    distinct = {frozenset(row["settings"].items()) for row in separate}
    assert len(together) == len(distinct) < len(apart) == len(separate)
    assert results_of(shared) == results_of(separate)
    assert sum(bool(row["reused_from"]) for row in shared) == len(apart) - len(together)


def test_a_sweep_whose_runs_all_exist_starts_no_ray_and_says_so(donor, tmp_path, capsys):
    study = {"fixed": KEEPING, "grid": {"train.lr": [0.1]}, "seeds": [0]}
    with mock.patch("arcl_tune.api.launch.run_on_ray", pytest.fail):
        (row,) = arcl_tune.sweep(study, root=tmp_path, report=False).rows
    (theirs,) = arcl_tune.status(donor.folder.path).rows
    assert (row["reused_from"], row["params"]) == ("donor", {"train.lr": 0.1})
    assert all(row[key] == theirs[key] for key in ("metrics", "attacks", "finished_at"))
    assert "Took 1 finished run from donor." in capsys.readouterr().err


@pytest.mark.parametrize("stopping", ["none", "seeds"])
def test_a_second_search_trains_only_its_further_trials(stopping, capsys):
    space = {"train.lr": {"low": 0.01, "high": 0.2}}
    sampler = {"name": "tpe", "startup_trials": 2}
    study = {"fixed": SMALL, "space": space, "sampler": sampler, "stopping": stopping}
    options = {"seeds": [0, 1], "report": False}
    with counting_trainings() as trained:
        first = arcl_tune.search(study, trials=3, name="first", **options).rows
        count = len(trained)
        second = arcl_tune.search(study, trials=4, name="second", **options).rows
    assert results_of(second[:6]) == results_of(first)
    assert len(trained) - count == sum(row["status"] == "finished" for row in second[6:]) > 0
    assert capsys.readouterr().err.count(", taken from first") == count


def test_train_takes_a_diverged_run_and_one_of_a_dropped_trial(tmp_path):
    study = {"name": "wide", "fixed": SMALL, "seeds": [0]}
    with counting_trainings() as trained:
        arcl_tune.sweep(study | {"grid": {"train.lr": [0.1, 0.05, 1e20]}}, **QUIETLY)
        arcl_tune.sweep(study | {"grid": {"train.lr": [0.1, 1e20]}}, **QUIETLY)
        rows = [
            arcl_tune.train(overrides=SMALL | {"train.lr": lr}, progress=False).rows[0]
            for lr in (0.05, 1e20)
        ]
    assert [(r["status"], r["reused_from"]) for r in rows] == [
        ("finished", "wide"),
        ("diverged", "wide"),
    ]
    assert len(trained) == 2


def test_a_confirmation_takes_a_run_that_was_trained_by_hand():
    study = {"fixed": SMALL, "space": {"train.lr": [0.1]}, "seeds": [0]}
    with counting_trainings() as trained:
        search = arcl_tune.search(study, **QUIETLY)
        arcl_tune.train(overrides=SMALL, seed=1, split="test", name="by_hand", progress=False)
        rows = arcl_tune.confirm(search.path, seeds=[1, 2], **QUIETLY).rows
    assert [row["reused_from"] for row in rows] == ["by_hand", None] and len(trained) == 3


def test_a_run_of_other_code_or_one_that_was_set_aside_is_not_taken(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    source = "from arcl_tune.core.learners.er import ExperienceReplay as Replay\n"

    def source_of_run(name, addition, **options):
        Path("shared_learner.py").write_text(source + addition)
        values = SMALL | {"learner.name": "shared_learner:Replay"}
        (row,) = arcl_tune.train(overrides=values, name=name, progress=False, **options).rows
        assert row["status"] == "finished"
        return row["reused_from"]

    assert source_of_run("first", "") is None
    assert source_of_run("commented", "# A comment.\n") == "first"
    shutil.rmtree("studies/commented")
    assert source_of_run("edited", "WEIGHT = 2\n") is None
    assert source_of_run("first", "WEIGHT = 2\n", retrain=True) == "edited"
    assert source_of_run("restored", "") is None


def test_a_run_that_a_neighbour_finishes_later_is_found(taker, tmp_path):
    donors, trial, late = Donors(taker.folder), taker.folder.read_trial(0), one_run(tmp_path, "l")
    late.run(stop_after_tasks=1)
    assert not donors.take(trial, 0)
    late.run()
    with claimed(late.folder):
        assert donors.take(trial, 0)
    assert record(taker).reused_from == "l" and not donors.take(trial, 0)


@pytest.mark.parametrize(
    ("values", "auto", "is_same"),
    [
        ({"train.precision": "float32"}, "bfloat16", True),
        ({"train.precision": "bfloat16"}, "float32", False),
        ({}, "bfloat16", False),
        ({}, None, False),
    ],
)
def test_auto_is_the_precision_that_it_stood_for(donor, tmp_path, values, auto, is_same):
    other = one_run(tmp_path, "other", values)
    other.folder.write_study(other.folder.read_study().model_copy(update={"auto_precision": auto}))
    assert bool(take_finished_runs(other.folder)) == record(other).is_settled == is_same
    if is_same:
        shutil.rmtree(donor.folder.path)
        assert take(one_run(tmp_path, "auto"))


def test_data_is_the_same_by_its_content_and_the_copy_has_its_own_path(tmp_path):
    first = one_run(tmp_path, "first", digits_file(tmp_path / "a.npz"), split="test")
    first.run()
    moved = one_run(tmp_path, "moved", digits_file(tmp_path / "b.npz"), split="test")
    assert take(moved) and record(moved).settings["data.path"] == str(tmp_path / "b.npz")
    assert not take(one_run(tmp_path, "val", digits_file(tmp_path / "a.npz")))
    scrambled = digits_file(tmp_path / "a.npz", scramble_test_labels=True)
    other = one_run(tmp_path, "other", scrambled, split="test")
    assert not take(other)
    # Not even if the two fingerprints were to collide.
    fingerprint = other.folder.read_trial(0).fingerprint
    first.file("").rename(first.file("").with_name(other.file("").name))
    edit_json(first.folder.trial_file(0), lambda trial: trial.update(fingerprint=fingerprint))
    assert not take(other)


def edited(name, change):
    return lambda run: edit_json(run / name, change)


def rewritten(name, change):
    return lambda run: (run / name).write_bytes(change((run / name).read_bytes()))


def flipped(where):
    def flip(whole):
        at = where(whole)
        return whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :]

    return flip


def replaced_by_a_folder(name):
    return lambda run: ((run / name).unlink(), (run / name).mkdir())


NOT_THE_SAME = {
    "seed": edited("run.json", lambda run: run.update(seed=1)),
    "split": edited("run.json", lambda run: run.update(split="test")),
    "setting": edited("run.json", lambda run: run["settings"].update({"train.lr": 0.2})),
    "code": edited("run.json", lambda run: run.update(code=dict.fromkeys(run["code"], "0"))),
    "format 1": edited("run.json", lambda run: run.update(format=1, code=None)),
    "failed": edited("run.json", lambda run: run.update(status="failed")),
    "pruned": edited("run.json", lambda run: run.update(status="pruned")),
    "deleted record": lambda run: (run / "run.json").unlink(),
}
DAMAGED = {
    "bad JSON": rewritten("run.json", lambda whole: whole[:100]),
    "other JSON": rewritten("run.json", lambda whole: b"[]"),
    "no settings": edited("run.json", lambda run: run.update(settings={})),
    "odd setting": edited("run.json", lambda run: run["settings"].update({"learner.name": 5})),
    "no tasks": edited("run.json", lambda run: run.update(tasks=[])),
    "score": edited("run.json", lambda run: run["metrics"].update({"val/task_il/clean_faa": 1})),
    "unreadable": replaced_by_a_folder("run.json"),
    "newer run": edited("run.json", lambda run: run.update(format=99)),
    "newer study": edited("../../study.json", lambda study: study.update(format=99)),
    "trial": rewritten("../../trials/0000.json", lambda whole: b""),
    "no model": lambda run: (run / "final.pt").unlink(),
    "no task model": lambda run: (run / "task1.pt").unlink(),
    "short model": rewritten("final.pt", lambda whole: whole[:-100]),
    "flipped weight": rewritten("final.pt", flipped(lambda whole: len(whole) // 2)),
    "flipped index": rewritten("final.pt", flipped(lambda w: w.rindex(b"PK\x01\x02") + 38)),
    "other tensors": lambda run: save_tensors(run / "final.pt", {}),
    "wrong model": lambda run: shutil.copyfile(run / "task1.pt", run / "final.pt"),
    "no outcomes": lambda run: (run / "attacks/pgd-20.json").unlink(),
    "no PGD outcomes": lambda run: (run / "attacks/training.json").unlink(),
    "outcomes": edited("attacks/pgd-20.json", lambda outcomes: outcomes["broken"].clear()),
}


@pytest.mark.parametrize("fault", NOT_THE_SAME | DAMAGED)
def test_a_donor_that_is_damaged_or_not_the_same_is_passed_over(donor, taker, attacked, fault):
    (NOT_THE_SAME | DAMAGED)[fault](donor.file(""))
    before = content(taker.folder.path)
    lines = take_finished_runs(taker.folder)
    assert content(taker.folder.path) == before and not taker.file("").exists()
    assert [str(donor.folder.path) in line for line in lines] == [True] * (fault in DAMAGED)
    shutil.copytree(attacked, donor.folder.path.with_name("next"))
    assert take(taker) and record(taker).reused_from == "next"


@pytest.mark.parametrize(
    "change",
    [
        edited("run.json", lambda run: run["attacks"]["pgd"]["code"].update({"a.py": "0"})),
        lambda run: shutil.rmtree(run / "attacks"),
    ],
)
def test_attacks_of_other_code_and_deleted_ones_are_left_behind(donor, taker, change):
    change(donor.file(""))
    assert take(taker) and not record(taker).attacks
    assert list(record(taker).metrics) == metric_names("val")


def test_other_things_under_the_root_are_no_obstacle(donor, taker, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "latest").symlink_to("taker")
    (tmp_path / "odd/runs").mkdir(parents=True)
    (tmp_path / "odd/runs" / taker.file("").name).touch()
    assert take(taker)


@pytest.mark.parametrize("event", ["deleted", "retrained", "attacked"])
def test_a_donor_that_changes_during_the_copy_gives_a_whole_run_or_none(donor, taker, event):
    def retrain():
        donor.file("run.json").unlink()
        donor.run(), donor.attack("pgd", images=20)

    events = {
        "deleted": lambda: shutil.rmtree(donor.folder.path),
        "retrained": retrain,
        "attacked": lambda: donor.attack("pgd"),
    }

    def link_late(source, target):
        if source.name == "final.pt":
            events[event]()
        files.link_or_copy(source, target)

    before = record(donor)
    with mock.patch.object(run_copy, "link_or_copy", link_late):
        assert take(taker) == taker.file("").exists() == (event == "attacked")
    if event == "attacked":
        assert record(taker) == before.model_copy(update={"reused_from": "donor"})
        assert taker.attack("pgd").metrics == record(donor).metrics


def test_the_donor_with_the_most_attacks_is_preferred(donor, taker, tmp_path):
    first, middle, last = (one_run(tmp_path, name) for name in ("a copy", "middle", "last"))
    assert take(first) and take(middle) and take(last)
    assert record(last).reused_from == "donor"
    middle.attack("adaptive", images=10)
    assert take(taker) and record(taker).reused_from == "middle"
    assert record(taker).attacks.keys() == {"pgd", "adaptive"}


def test_nothing_that_is_done_to_a_copy_reaches_its_donor(donor, taker):
    assert take(taker) and taker.file("final.pt").samefile(donor.file("final.pt"))
    before = content(donor.folder.path)
    assert taker.attack("pgd").attacks["pgd"].images == 40
    with mock.patch("arcl_tune.study.runs.analyses.HESSIAN_PROBES", 2):
        diagnose_without_report(taker.folder.path)
    taker.file("run.json").unlink()
    assert taker.run().status == "finished"
    assert not taker.file("final.pt").samefile(donor.file("final.pt"))
    assert content(donor.folder.path) == before


@pytest.mark.parametrize("error", [None, errno.EXDEV, errno.EPERM])
def test_a_copy_outlives_its_donor_and_can_be_moved(donor, taker, tmp_path, monkeypatch, error):
    if error:
        monkeypatch.setattr(Path, "hardlink_to", mock.Mock(side_effect=OSError(error, "no link")))
    assert take(taker)
    assert taker.file("final.pt").samefile(donor.file("final.pt")) == (not error)
    expected = donor.attack("adaptive", images=10).metrics
    shutil.rmtree(donor.folder.path)
    os.renames(taker.folder.path, tmp_path / "elsewhere/taker")
    assert (
        one_run(tmp_path / "elsewhere", "taker").attack("adaptive", images=10).metrics == expected
    )


def test_deleting_the_record_of_a_damaged_model_that_is_shared_gives_a_sound_run(donor, taker):
    assert take(taker)
    taker.file("final.pt").write_bytes(b"damaged in both studies")
    for bench, source in ((taker, None), (donor, "taker")):
        bench.file("run.json").unlink()
        take_finished_runs(bench.folder)
        assert bench.run().reused_from == source and load_tensors(bench.file("final.pt"))
        assert not bench.file("attacks").exists()


def test_a_kill_at_any_step_of_a_copy_leaves_the_own_attempt_or_the_whole_copy(donor, tmp_path):
    one_run(tmp_path, "begun").run(stop_after_tasks=1)
    replace, expected = Path.replace, record(donor)
    for step in range(20):
        shutil.rmtree(tmp_path / "taker", ignore_errors=True)
        shutil.copytree(tmp_path / "begun", tmp_path / "taker")
        taker, left = one_run(tmp_path, "taker"), iter(range(step))
        checkpoint = taker.file("checkpoint.pt").read_bytes()

        def dying(path, target, left=left):
            next(left)
            return replace(path, target)

        try:
            with mock.patch.object(Path, "replace", dying):
                assert take(taker)
            break
        except (StopIteration, RuntimeError):
            assert record(taker).status == "unfinished" and len(record(taker).tasks) == 1
            assert taker.file("checkpoint.pt").read_bytes() == checkpoint
            save_tensors(taker.file("../.copying/final.pt"), {})  # as a real kill leaves it
            assert take(taker) and record(taker).metrics == expected.metrics
    assert 3 < step < 19 and record(taker).metrics == expected.metrics
    assert not taker.file("checkpoint.pt").exists() and not taker.file("../.copying").exists()


def test_a_worker_that_was_cut_off_cannot_write_over_a_copy(donor, taker):
    late = mock.patch.object(Trainer, "final_state", lambda trainer: {"late": take(taker)})
    with late, pytest.raises(FileNotFoundError):
        taker.run()
    assert record(taker).reused_from == "donor"
    assert taker.file("final.pt").samefile(donor.file("final.pt"))
