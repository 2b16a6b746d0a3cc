"""A run's curve, its position in `status`, its log, and the place of its failure."""

import logging
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import arcl_tune
from arcl_tune.config import plugins
from arcl_tune.study.runs import train
from arcl_tune.study.runs.output import logged_output
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.setup.sharing import take_finished_runs
from arcl_tune.study.store import run_log
from arcl_tune.study.store.curve import Curve
from arcl_tune.study.store.lease import RunLease
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.positions import Position
from arcl_tune.study.store.records import describe_error
from arcl_tune.tracking.curves import curves
from tests.core.helpers import evaluation_steps
from tests.study.helpers import UNDEFENDED, Bench, cli, wait_for

PLUGIN = """
import logging, warnings
import torch
from arcl_tune.plugin import Regulariser

actions = {}

class Talker(Regulariser):
    def penalty(self, stream):
        epoch = self.run.task.past // 5 * self.run.epochs + self.run.epoch + 1
        self.log("epoch", epoch)
        return actions.pop(epoch, lambda run: None)(self.run)

def talk(run):
    print("printed")
    logging.getLogger(__name__).info("logged %d", 7)
    warnings.warn("warned")

def fail(run):
    torch.nn.Linear(3, 3)(torch.zeros(4))

def diverge(run):
    return torch.nan * run.network.head.bias.sum()

def interrupt(run):
    raise KeyboardInterrupt
"""
FIXED = UNDEFENDED | {"train.epochs": 3, "train.batch_size": 30, "regulariser.name": "mine:Talker"}
STUDY = {"name": "s", "fixed": FIXED, "space": {"train.lr": [0.05]}, "seeds": [0, 1]}
BARE = {"backbone.name": "small_cnn"}


@pytest.fixture
def mine():
    Path("mine.py").write_text(PLUGIN)
    plugins.load("mine:Talker")
    with evaluation_steps(0):
        yield sys.modules["mine"]


def bench_in(root, **study):
    return Bench(root, STUDY | study, [{"train.lr": 0.05}])


def series(run, name):
    return {step: value for key, value, _, step in curves(run) if key == f"curve/{name}"}


def stored(bench):
    return bench.folder.snapshot().runs[0][1]


@pytest.mark.parametrize("checkpoint_minutes", [0, 60])
def test_a_failed_run_keeps_its_curve_and_its_retry_repeats_no_point(
    tmp_path, mine, checkpoint_minutes
):
    bench = bench_in(tmp_path, checkpoint_minutes=checkpoint_minutes)
    mine.actions[6] = mine.fail
    bench.run()
    failed = stored(bench)
    assert failed.status == "failed" and list(series(failed, "epoch/loss")) == [1, 2, 3, 4, 5]
    assert series(failed, "logged/epoch") == {n: n for n in range(1, 6)}
    bench.run()
    run = stored(bench)
    points, losses = curves(run), series(run, "epoch/loss")
    assert set(curves(failed)) < set(points)
    assert len({(name, step) for name, _, _, step in points}) == len(points)
    assert [losses[3], losses[6]] == pytest.approx([task.loss for task in run.tasks])
    assert series(run, "train/loss") == {1: run.tasks[0].loss, 2: run.tasks[1].loss}
    assert series(run, "epoch/learning_rate") == dict.fromkeys(range(1, 7), 0.05)
    assert len(series(run, "epoch/clean_train_accuracy")) == 6
    assert min(series(run, "epoch/images_per_second").values()) > 0
    assert not series(run, "epoch/peak_memory_mib")


def test_epochs_that_only_the_checkpoint_holds_are_not_lost_before_a_divergence(tmp_path, mine):
    bench = bench_in(tmp_path, checkpoint_minutes=0)
    mine.actions |= {3: mine.interrupt, 5: mine.diverge}
    with mock.patch.object(train, "PROGRESS_SECONDS", 3600):
        assert bench.run() is None and not stored(bench).curve.epochs
    run = bench.run()
    assert run.status == "diverged" and list(series(run, "epoch/loss")) == [1, 2, 3, 4]
    log = bench.file("run.log").read_text()
    assert log.count("Launched trial 0, seed 0") == log.count(f"{socket.gethostname()}, cpu") == 2
    assert "after 2 of 6 epochs" in log and "Task 1/2 ended" in log and "diverged" in log
    assert log.count(": loss ") == 4


def test_a_divergence_drops_the_later_epochs_of_an_earlier_attempt(tmp_path, mine):
    bench = bench_in(tmp_path, checkpoint_minutes=60)
    mine.actions[3] = mine.fail
    assert bench.run().curve.epochs == 2
    mine.actions[2] = mine.diverge
    assert list(series(bench.run(), "epoch/loss")) == [1]


def test_a_curve_has_gaps_for_unknown_epochs_and_drops_those_of_another_training():
    curve = Curve()
    for epoch in (3, 4, 5):
        curve.put(epoch, {"milliseconds": epoch, "loss": 1 / epoch, "accuracy": None})
    curve.put(3, {"milliseconds": 30, "loss": 1 / 3})
    curve.put(4, {"milliseconds": 40, "loss": 2, "accuracy": 50})
    assert curve.values("milliseconds") == {3: 3, 4: 40} and curve.values("accuracy") == {4: 50}


def test_status_and_the_record_follow_a_run_that_hangs_within_a_task(tmp_path, mine, monkeypatch):
    bench, seen = bench_in(tmp_path), []
    monkeypatch.setattr(train, "POSITION_SECONDS", 0.02)
    monkeypatch.setattr(train, "PROGRESS_SECONDS", 3600)

    def is_shown():
        (run,) = arcl_tune.status(bench.folder.path).running
        return (run["task"], run["epoch"], run["steps"]) == (2, 2, 2)

    def hang(run):
        train.PROGRESS_SECONDS = 0
        wait_for(lambda: is_shown() and stored(bench).curve.epochs == 4, seconds=20)
        (file,) = bench.folder.positions.iterdir()
        os.utime(file, (0, time.time() - 600))
        with mock.patch("time.time", lambda: 0):  # this node's clock is far behind the disk's
            seen.extend([*arcl_tune.status(bench.folder.path).running, stored(bench)])
        seen.append(cli("status", bench.folder.path).stdout)

    mine.actions[5] = hang
    with claimed(bench.folder):
        assert bench.run().error is None
        assert not list(bench.folder.positions.iterdir())
    running, run, printed = seen
    assert running["loss"] == pytest.approx(series(run, "epoch/loss")[4])
    assert 599 < running["idle_seconds"] < 660 and series(run, "logged/epoch")[4] == 4
    row = f"0 0 {socket.gethostname()} training 2/2 2/3 0/2 {running['loss']:.4g} 0:10:"
    assert row in " ".join(printed.split())


def test_a_run_that_waits_after_a_kill_is_not_running(tmp_path, mine):
    bench = bench_in(tmp_path)
    lease = RunLease(bench.folder, bench.folder.read_trial(0), 0)

    def running():
        return len(arcl_tune.status(bench.folder.path).running)

    with lease.held(mock.Mock(type="cpu"), {}):
        lease.show(Position(node="killed with its command"))
        assert not running()
        with claimed(bench.folder):
            assert not running()
            queue = TrialQueue(bench.folder, slots=1)
            started = queue.start_next()
            lease.show(Position(node="lost"))
            assert running()
            queue.end(*started)
            assert not running() and "worker was lost" in bench.file("run.log").read_text()


@pytest.mark.filterwarnings("default")
def test_each_log_has_its_own_runs_output_once(tmp_path, mine, capsys, recwarn):
    bench, logger = bench_in(tmp_path), logging.getLogger("mine")
    has_begun, has_printed = threading.Event(), threading.Event()
    threading.Thread(target=lambda: (has_begun.wait(20), print("other"), has_printed.set())).start()

    def first(run):
        logger.addHandler(logging.StreamHandler())  # it keeps this run's standard error
        has_begun.set(), has_printed.wait()
        print("first only")

    try:
        mine.actions |= {1: first, 2: mine.talk}
        bench.run(seed=0)
        mine.actions[2] = mine.talk
        bench.run(seed=1)
    finally:
        logger.handlers.clear()
    for seed in (0, 1):
        log = bench.file("run.log", seed=seed).read_text()
        assert log.count("printed") == log.count("logged 7") == log.count("Warning: warned") == 1
        assert ("first only" in log) == (seed == 0) and "other" not in log
    assert capsys.readouterr().out == "other\nfirst only\nprinted\nprinted\n"


def test_runs_in_two_threads_take_turns(tmp_path, mine):
    bench, before = bench_in(tmp_path), (sys.stdout, sys.stderr, logging.Logger.callHandlers)
    in_first, in_second = threading.Event(), threading.Event()

    def first(run):
        mine.actions[1] = lambda run: in_second.set()
        in_first.set()
        print(f"overlapped: {in_second.wait(1)}")

    mine.actions[6] = first
    with ThreadPoolExecutor() as pool:
        pool.submit(bench.run, seed=0)
        in_first.wait(20)
        assert bench.run(seed=1).status == "finished" and in_second.is_set()
    logs = [bench.file("run.log", seed=seed).read_text() for seed in (0, 1)]
    assert "overlapped: False" in logs[0] and "overlapped" not in logs[1]
    assert (sys.stdout, sys.stderr, logging.Logger.callHandlers) == before


def test_a_full_log_keeps_our_lines_and_the_end_of_the_output(tmp_path, capsys):
    with logged_output(tmp_path, BARE, echo=False) as log:
        for number in range(3000):
            print(number, "x" * 1000)
        log.note("The end.")
    text = (tmp_path / "run.log").read_text()
    assert len(text) < run_log.FULL_BYTES + 2 * run_log.TAIL_BYTES and not capsys.readouterr().out
    assert text.startswith("0 x") and "left out" in text and "\n2999 x" in text
    assert text.endswith("The end.\n")


def test_a_failure_names_the_users_line_and_its_traceback(tmp_path, mine):
    bench = bench_in(tmp_path)
    bench.file("run.log", seed=1).mkdir(parents=True)
    for seed in (0, 1):
        mine.actions[1] = mine.fail
        bench.run(seed=seed)
    line = PLUGIN.splitlines().index("def fail(run):") + 2
    printed = cli("status", bench.folder.path).stdout
    for file in (bench.file("run.log"), bench.file("run.json", seed=1)):
        assert f"(at {tmp_path / 'mine.py'}:{line})\n    Traceback: {file}\n" in printed
        assert "Traceback (most recent call last)" in file.read_text()
    assert bench.run(seed=1).status == "finished"  # without a log

    with mock.patch("arcl_tune.study.runs.attack._sample", lambda *_: mine.fail(None)):
        bench.run(), bench.attack("pgd")
    where = f"mine.py:{line})\n    Traceback: {bench.file('run.log')}"
    assert where in cli("status", bench.folder.path).stdout


def test_an_installed_plugin_is_the_users_and_another_library_is_not(tmp_path):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "their_library.py").write_text("def fail():\n    1 / 0\n")
    (packages / "installed.py").write_text("import their_library\nf = lambda: their_library.fail()")
    sys.path.append(str(packages))
    with pytest.raises(ZeroDivisionError) as raised:
        plugins.load("installed:f")()
    assert describe_error(raised.value).endswith(f"(at {packages / 'installed.py'}:2)")


def test_a_log_is_never_shared_with_another_study(tmp_path, mine):
    donor, taker = bench_in(tmp_path), bench_in(tmp_path, name="taker")
    donor.run()
    before = donor.file("run.log").read_text()
    take_finished_runs(taker.folder)
    taken = taker.file("run.log").read_text()
    assert taken.startswith(before) and taken.endswith("Taken from the study s.\n")
    (tmp_path / "run.log").hardlink_to(donor.file("run.log"))
    with run_log.RunLog(tmp_path) as log:
        log.note("In a copy by hard links.")
    assert donor.file("run.log").read_text() == before
