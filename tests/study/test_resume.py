import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import arcl_tune
from arcl_tune.core import hardware
from arcl_tune.core.trainer import Trainer
from arcl_tune.errors import InputError
from arcl_tune.study.store.locks import claimed
from tests.study.helpers import STUDY, Bench


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def epochs_trained(monkeypatch):
    """Counts epochs, and interrupts the run once `stop_at` of them are done."""
    train_epoch, count = Trainer.train_epoch, {"done": 0, "stop_at": None}

    def counted(trainer):
        if count["done"] == count["stop_at"]:
            count["stop_at"] = None
            raise KeyboardInterrupt
        count["done"] += 1
        return train_epoch(trainer)

    monkeypatch.setattr(Trainer, "train_epoch", counted)
    return count


def test_a_run_resumes_mid_task_and_repeats_no_epoch(tmp_path, epochs_trained):
    broken = Bench(tmp_path / "broken")
    epochs_trained["stop_at"] = 3
    assert broken.run() is None
    resumed = broken.run()
    assert broken.run() == resumed and epochs_trained["done"] == 4
    assert not broken.file("checkpoint.pt").exists()

    unbroken = Bench(tmp_path / "unbroken")
    assert unbroken.run().matrices == resumed.matrices
    ours, theirs = (torch.load(b.file("final.pt"), weights_only=True) for b in (broken, unbroken))
    assert all(torch.equal(w, theirs["network"][name]) for name, w in ours["network"].items())


def test_task_ends_are_checkpointed_whatever_the_interval(tmp_path, epochs_trained):
    bench = Bench(tmp_path, STUDY | {"checkpoint_minutes": 60})
    epochs_trained["stop_at"] = 3
    bench.run()
    assert bench.run().status == "finished" and epochs_trained["done"] == 5


@pytest.mark.parametrize("kept", [0, 100, 50_000, -30])
def test_a_damaged_checkpoint_restarts_the_run(tmp_path, kept):
    bench = Bench(tmp_path)
    bench.run(stop_after_tasks=1)
    checkpoint = bench.file("checkpoint.pt")
    checkpoint.write_bytes(checkpoint.read_bytes()[:kept])
    run = bench.run()
    assert run.status == "finished" and len(run.tasks) == 2


def test_a_failed_run_shows_its_cause_and_is_retried(tmp_path):
    bench = Bench(tmp_path)
    bench.file("final.pt").mkdir(parents=True)
    failed = bench.run()
    assert failed.status == "failed" and "IsADirectoryError" in failed.error and not failed.metrics
    bench.file("final.pt").rmdir()
    retried = bench.run()
    assert (retried.status, retried.error) == ("finished", None)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"fixed": STUDY["fixed"] | {"train.lr": 0.2}}, "train.lr: 0.1 -> 0.2"),
        ({"fixed": STUDY["fixed"] | {"raer.enabled": True}}, "raer.enabled: false -> true"),
        ({"preset": "cifar10"}, "backbone.name: small_cnn -> resnet18"),
        ({"fixed": STUDY["fixed"] | {"buffer.size": 7}, "space": {"aflc.alpha": [3.5]}}, "20 -> 7"),
    ],
)
def test_another_experiment_is_refused_and_nothing_is_touched(tmp_path, change, difference):
    Bench(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError) as refusal:
        arcl_tune.search(STUDY | change, root=tmp_path)
    assert difference in str(refusal.value) and contents(tmp_path) == before


def test_only_a_seed_without_results_can_be_removed(tmp_path):
    Bench(tmp_path).run(seed=0)
    with pytest.raises(InputError, match=r"seeds: \[0, 1\] -> \[1\]"):
        Bench(tmp_path, STUDY | {"seeds": [1]})
    assert Bench(tmp_path, STUDY | {"seeds": [0]}).folder.snapshot().trials[0].means


def test_fixing_a_default_that_followed_a_searched_value_is_a_change(tmp_path):
    study = {"space": {"threat.eps": [0.1, 0.2]}, "objective": "val/class_il/clean_faa"}
    Bench(tmp_path, study, points=[{"threat.eps": 0.2}])
    with pytest.raises(InputError, match=r"train_step_size: 0\.05 -> 0\.025"):
        Bench(tmp_path, study | {"fixed": {"threat.train_step_size": 0.025}}, points=[])


def test_the_callers_thread_count_does_not_reach_a_run(tmp_path):
    with hardware.cpu_threads(2):
        threaded = Bench(tmp_path / "two").run()
        assert torch.get_num_threads() == 2
    assert [t.loss for t in threaded.tasks] == [t.loss for t in Bench(tmp_path).run().tasks]


def test_budgets_resources_and_spelt_out_defaults_may_change(tmp_path):
    first = Bench(tmp_path).folder.read_study()
    change = {"trials": 9, "seeds": [2, 1, 0], "resources": {"cpus": 2}}
    change["fixed"] = STUDY["fixed"] | {"train.lr": "1e-1"}
    second = Bench(tmp_path, STUDY | change).folder.snapshot()
    assert second.study.id == first.id and second.planned_runs == 27


def test_data_may_move_but_not_change(tmp_path):
    def on(path):
        return STUDY | {"fixed": STUDY["fixed"] | {"data.name": "npz", "data.path": path}}

    x, y = np.random.default_rng(0).random((60, 4, 4)), np.arange(60) % 10
    np.savez("a.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    np.savez("other.npz", x_train=1 - x, y_train=y, x_test=x, y_test=y)
    fingerprint = Bench(tmp_path, on("a.npz")).folder.read_trial(0).fingerprint
    shutil.move("a.npz", "b.npz")
    assert Bench(tmp_path, on("b.npz")).folder.read_trial(0).fingerprint == fingerprint
    with pytest.raises(InputError, match="the data"):
        Bench(tmp_path, on("other.npz"))


def test_a_second_driver_is_refused(tmp_path):
    with claimed(Bench(tmp_path).folder):
        assert arcl_tune.status(tmp_path / "small").is_running
        with pytest.raises(InputError, match="in use by another"):
            arcl_tune.search(STUDY, root=tmp_path)


def test_a_newer_or_damaged_record_is_named(tmp_path):
    file = Bench(tmp_path).folder.study_file
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match=r"study\.json has format 99"):
        arcl_tune.status(Path("small"))
    for copy in (file, file.with_name(".study.json.spare")):
        copy.write_text(copy.read_text()[:50])
    with pytest.raises(InputError, match=r"study\.json is damaged"):
        arcl_tune.status(Path("small"))
