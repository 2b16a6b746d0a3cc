"""Runs that differ only in settings that act later share their first task, and stay exact."""

import shutil
from unittest import mock

import pytest
import torch

from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.keys import KEYS, keys_of
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.resolve import resolve
from arcl_tune.config.section import AfterFirstTask
from arcl_tune.core.learners.base import Step
from arcl_tune.core.trainer import Trainer
from arcl_tune.study.runs.first_task import expected_takers, later_settings
from arcl_tune.study.store import lease
from arcl_tune.study.store.code import CodeOnDisk
from arcl_tune.study.store.curve import SPEED, TIME
from arcl_tune.study.store.tensors import load_tensors
from tests.core.helpers import evaluation_steps, start
from tests.study.helpers import Bench
from tests.study.projects import project  # noqa: F401

SIZES = {
    "data.tasks": 2,
    "data.train_per_class": 2,
    "data.eval_per_class": 1,
    "train.epochs": 1,
    "train.batch_size": 4,
    "threat.train_steps": 1,
    "buffer.size": 10,
    "record.head_gradients": True,
}
AFLC, LIDER, RAER = ({f"{name}.enabled": True} for name in ("aflc", "lider", "raer"))
FROM_TASK_START = {"buffer.replay_from": "task_start"}
RUNS = [
    *({"defense.name": name} | AFLC | RAER for name in DEFENSES),
    *({"learner.name": name} | LIDER for name in LEARNERS if name not in ("sgd", "joint")),
    *(
        {"learner.name": name} | FROM_TASK_START | LIDER | AFLC
        for name in ("er", "er_ace", "der", "derpp", "gss", "aser")
    ),
    {"learner.name": "xder", "aflc.future": "mask", "aflc.in_attack": True} | AFLC | RAER,
    {"aflc.future": "zero", "ewc.enabled": True, "laplace.enabled": True} | AFLC,
]


TRAIN_EPOCH = Trainer.train_epoch
ALPHAS = [{"aflc.alpha": alpha} for alpha in (0.0, 3.5, -2.0)]
SEARCH = {"fixed": SIZES | AFLC, "space": {"aflc.alpha": {"low": -5, "high": 7}}, "seeds": [0, 1]}


@pytest.fixture(autouse=True)
def short_evaluation():
    with evaluation_steps(1):
        yield


def same_state(one, other):
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same_state(one[k], other[k]) for k in one)
    if isinstance(one, list):
        return len(one) == len(other) and all(map(same_state, one, other))
    return torch.equal(one, other) if isinstance(one, torch.Tensor) else one == other


def another(key, value):
    if text := KEYS[key].text:
        return next(word for word in text.words if word != value)
    return not value if isinstance(value, bool) else value / 2 + 0.123


def after_first_task(values):
    trainer = start(values)
    trainer.train_epoch()
    return trainer.state_dict()


def test_every_declared_setting_leaves_the_first_task_alone():
    checked = set()
    for run in RUNS:
        values = resolve("quick", SIZES | run)
        if later := later_settings(values):
            others = {key: another(key, values[key]) for key in later}
            states = [after_first_task(SIZES | run | each) for each in ({}, others)]
            assert same_state(*states), (run, others)
            checked |= {(key, values["learner.name"]) for key in later}
            checked |= {(key, values["defense.name"]) for key in later}

    def declared(keys):
        return {n for n in keys if any(isinstance(m, AfterFirstTask) for m in keys[n].metadata)}

    assert declared(KEYS) == {key for key, _ in checked}
    for section, methods in (("learner", LEARNERS), ("defense", DEFENSES)):
        assert {(key, n) for n in methods for key in declared(keys_of(section, n))} <= checked


def test_a_setting_that_acts_in_the_first_task_is_not_declared():
    for run, key in [
        (AFLC | {"aflc.future": "zero"}, "aflc.alpha"),
        ({"learner.name": "der"}, "learner.w_logits"),
        (LIDER, "lider.w_zero"),
    ]:
        assert key not in later_settings(resolve("quick", SIZES | run))
        assert not same_state(*(after_first_task(SIZES | run | {key: value}) for value in (0, 1)))


def kept(bench):
    return sorted(bench.folder.path.glob("first-tasks/*"))


def outcome(bench, trial):
    """All that a finished run has stored, apart from its times."""
    record = bench.folder.read_trial(trial)
    run = bench.folder.read_run(bench.folder.read_study(), record, 0)
    assert run.status == "finished", run.error
    files = bench.folder.run_folder(record, 0).glob("*.pt")
    return {
        "files": {path.name: load_tensors(path) for path in files},
        "curve": {
            name: text for name, text in run.curve.columns.items() if name not in (TIME, SPEED)
        },
        "tasks": [task.model_dump(exclude={"ended_at"}) for task in run.tasks],
        **run.model_dump(include={"metrics", "code", "environments", "class_order", "settings"}),
    }


def alone(root, study, point):
    bench = Bench(root / "alone", study, [point])
    assert bench.run().first_task_from is None
    return outcome(bench, 0)


@pytest.mark.parametrize(
    "values",
    [
        {"defense.name": "lbgat", "train.optimizer": "adam", "train.epochs": 2} | RAER | LIDER,
        {"learner.name": "xder", "laplace.enabled": True, "ssgd.enabled": True},
    ],
)
def test_a_run_with_a_shared_first_task_equals_one_that_trains_it(tmp_path, values):
    study = SEARCH | {"fixed": SEARCH["fixed"] | values | {"record.task_weights": True}}
    bench = Bench(tmp_path, study | {"name": "s"}, ALPHAS)
    bench.run(0)
    with mock.patch.object(Trainer, "train_epoch", autospec=True) as train_epoch:
        train_epoch.side_effect = TRAIN_EPOCH
        taker = bench.run(1)
    assert train_epoch.call_count == taker.settings["train.epochs"]
    assert taker.first_task_from == "s, trial 0"
    assert "Took the first task from s, trial 0" in bench.file("run.log", 1).read_text()
    times = list(taker.curve.values(TIME).values())
    assert times == sorted(times)
    expected = alone(tmp_path, study, ALPHAS[1])
    assert expected["files"].keys() == {"task1.pt", "final.pt"}
    assert same_state(outcome(bench, 1), expected)
    assert not same_state(outcome(bench, 0)["files"], expected["files"])


def test_only_the_same_seed_settings_device_threads_and_code_share(tmp_path):
    study = SEARCH | {"space": SEARCH["space"] | {"train.lr": [0.05, 0.1]}, "trials": 20}
    points = [{"aflc.alpha": float(n), "train.lr": 0.05 if n == 1 else 0.1} for n in range(7)]
    bench = Bench(tmp_path, study, points)
    bench.run(0)
    assert not bench.run(0, seed=1).first_task_from and not bench.run(1).first_task_from
    with mock.patch("arcl_tune.core.hardware.describe", lambda device: "cpu (another)"):
        assert not bench.run(2).first_task_from
    assert bench.run(3).first_task_from.endswith("trial 0") and len(kept(bench)) == 4
    bench = Bench(tmp_path, study | {"resources": {"cpus": 2}}, points)
    with mock.patch("arcl_tune.core.hardware.cpu_threads"):
        assert not bench.run(4).first_task_from
        assert bench.run(5).first_task_from.endswith("trial 4")
        with (
            mock.patch.object(CodeOnDisk, "digest", lambda disk, file: "abc"),
            mock.patch("arcl_tune.study.runs.running_code.refuse_edited_core"),
            mock.patch("arcl_tune.config.imports.executed_content", lambda file: None),
        ):
            bench = Bench(tmp_path, study | {"resources": {"cpus": 2}}, points, "keep")
            run = bench.run(6)
    assert (run.status, run.first_task_from, len(kept(bench))) == ("finished", None, 4)


def test_a_first_task_that_two_devices_trained_is_not_kept(tmp_path):
    study = SEARCH | {"fixed": SEARCH["fixed"] | {"train.epochs": 2}, "checkpoint_minutes": 0}
    bench = Bench(tmp_path, study, ALPHAS)

    def one_epoch(trainer):
        if trainer.epoch:
            raise KeyboardInterrupt
        return TRAIN_EPOCH(trainer)

    with (
        mock.patch.object(Trainer, "train_epoch", one_epoch),
        mock.patch("arcl_tune.core.hardware.describe", lambda device: "cpu (another)"),
    ):
        bench.run(0), bench.run(1)
    assert bench.run(0).status == "finished" and not kept(bench)
    bench.run(2)
    assert kept(bench) and not bench.run(1).first_task_from  # its own checkpoint comes first


def test_a_kill_at_any_write_keeps_the_result_and_its_source(tmp_path):
    study = SEARCH | {"fixed": SEARCH["fixed"] | {"record.task_weights": True}}
    bench, expected = Bench(tmp_path, study, ALPHAS), alone(tmp_path, study, ALPHAS[1])
    bench.run(0)
    (file,) = kept(bench)
    content, sources = file.read_bytes(), []
    for writes in range(1, 6):
        shutil.rmtree(bench.file("", 1), ignore_errors=True)
        file.write_bytes(content)
        effects = [None] * writes + [KeyboardInterrupt] * 9
        with (
            mock.patch.object(lease.RunLease, "_require_hold", side_effect=effects),
            mock.patch.object(lease.RunLease, "show"),
        ):
            assert bench.run(1) is None
        file.unlink()
        has_checkpoint = bench.file("checkpoint.pt", 1).exists()
        sources.append(bool(bench.run(1).first_task_from))
        assert sources[-1] == has_checkpoint and same_state(outcome(bench, 1), expected)
    assert set(sources) == {False, True}


def test_a_damaged_file_is_replaced_and_a_moved_one_is_used(tmp_path):
    bench = Bench(tmp_path / "before", SEARCH, ALPHAS)
    bench.run(0)
    (file,) = kept(bench)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert not bench.run(1).first_task_from
    assert "cannot be read" in bench.file("run.log", 1).read_text()
    (tmp_path / "before").rename(tmp_path / "after")
    wider = SEARCH | {"space": {"aflc.alpha": {"low": -9, "high": 9}}}
    bench = Bench(tmp_path / "after", wider, [*ALPHAS, {"aflc.alpha": 9.0}])
    assert bench.run(3).first_task_from.endswith("trial 1")


def test_a_first_task_outlives_a_later_divergence(tmp_path):
    study = {"fixed": SIZES | {"ewc.enabled": True}, "grid": {"ewc.weight": [1, 1e30]}}
    bench = Bench(tmp_path, study, [])
    assert bench.run(1).status == "diverged"
    run = bench.run(0)
    assert run.status == "finished" and run.first_task_from.endswith("trial 1")


def test_a_failed_write_of_the_shared_file_fails_no_run(tmp_path):
    bench = Bench(tmp_path, SEARCH, ALPHAS)
    with mock.patch("arcl_tune.study.runs.first_task.save_tensors", side_effect=FileNotFoundError):
        assert bench.run(0).status == "finished"


@pytest.mark.parametrize(
    ("study", "point", "is_kept"),
    [
        (SEARCH, ALPHAS[0], True),
        (SEARCH | {"trials": 1}, ALPHAS[0], False),
        (SEARCH | {"fixed": SEARCH["fixed"] | {"aflc.future": "zero"}}, ALPHAS[0], False),
        (
            SEARCH | {"space": SEARCH["space"] | {"train.lr": {"low": 0.01, "high": 0.1}}},
            ALPHAS[0] | {"train.lr": 0.1},
            False,
        ),
        ({"variants": {"a": AFLC, "b": AFLC | ALPHAS[1]}}, None, True),
        ({"variants": {"a": AFLC, "b": AFLC | ALPHAS[1] | RAER}}, None, False),
    ],
)
def test_a_first_task_is_kept_only_if_another_run_can_use_it(tmp_path, study, point, is_kept):
    bench = Bench(tmp_path, {"fixed": SIZES} | study, [point] if point else [])
    bench.run(stop_after_tasks=1)
    assert bool(kept(bench)) == is_kept


def test_no_run_with_a_plug_in_or_with_one_task_shares(project):  # noqa: F811
    der = {"learner.name": "der"} | FROM_TASK_START
    assert later_settings(resolve("quick", der)) and later_settings(resolve("quick", AFLC))
    assert not later_settings(resolve("quick", der | {"data.tasks": 1}))
    for plugin in ({"learner.name": "learner:Scaled"}, {"backbone.name": "mine:mlp"}):
        assert not later_settings(resolve("quick", AFLC | plugin))


def test_the_contract_is_checked_after_a_shared_first_task(tmp_path):
    bench = Bench(tmp_path, SEARCH | {"fixed": SEARCH["fixed"] | RAER}, ALPHAS)
    bench.run(0, stop_after_tasks=1)

    def without_raer(learner, stream):
        return Step(learner.run.supervise(stream).losses.mean())

    with mock.patch("arcl_tune.core.learners.er.ExperienceReplay.step", without_raer):
        run = bench.run(1)
    assert run.first_task_from and "ignores raer" in run.error


def test_the_expected_share_of_runs_that_take_a_first_task():
    points = [*ALPHAS, ALPHAS[0] | {"train.lr": 0.5}]
    left = [(resolve("quick", AFLC | point), 3) for point in points]
    assert expected_takers(left, trainers=3) == pytest.approx([2 / 3, 2 / 3, 2 / 3, 0])
    assert expected_takers(left, trainers=12) == [0, 0, 0, 0]
