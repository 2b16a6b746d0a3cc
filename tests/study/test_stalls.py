"""Which runs are judged to have stalled, and what becomes of them."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from arcl_tune.study.ray import heartbeat, stalls
from arcl_tune.study.ray.heartbeat import Heartbeat, Usage, heartbeat_file
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.search.work_queue import AttackQueue
from arcl_tune.study.store.files import write_unsynced
from arcl_tune.study.store.outcomes import AttackPlan
from arcl_tune.study.store.positions import Position
from tests.study.helpers import STUDY, Bench, wait_for

MINUTE, HOUR = 60, 3600
STACK = '  File "/x/site-packages/lib.py", line 2 in wait\n  File "/me/mine.py", line 8 in step\n'


class Scene:
    """A stall watch on one run, whose clock, worker and node the test plays."""

    def __init__(self, root, monkeypatch, is_attack=False, **study):
        self.bench = bench = Bench(root, STUDY | {"trials": 1, "seeds": [0]} | study)
        self.folder, self.trial = bench.folder, bench.folder.read_trial(0)
        self.now = self.cpu = self.bytes = self.steps = self.attempts = 0
        self.notices, self.is_killed = [], False
        self.is_reachable, self.is_runnable = True, False
        ray = SimpleNamespace(get=lambda answer, timeout=None: answer, kill=lambda actor: None)
        ray.exceptions = stalls.ray.exceptions
        monkeypatch.setattr(stalls, "ray", ray)
        monkeypatch.setattr(stalls, "start_on", self._on_node)
        monkeypatch.setattr(stalls, "is_ready", lambda answer: self.is_reachable)
        monkeypatch.setattr(stalls, "time", SimpleNamespace(monotonic=lambda: self.now))
        plan = AttackPlan("pgd", None, [(0, 0)])
        self.queue = AttackQueue(self.folder, plan) if is_attack else TrialQueue(self.folder, 1)
        self.watch = stalls.StallWatch(self.folder, self.queue, self.notices.append)
        self.start()

    def _on_node(self, node, function, *arguments, max_retries):
        if function is heartbeat.usage_of:
            return Usage(self.now, self.cpu, self.bytes, self.is_runnable)
        self.is_killed = True
        return STACK

    def start(self):
        assert self.queue.start_next() == (0, 0)
        self.attempts, self.is_killed = self.attempts + 1, False
        self.beat()

    def beat(self, **fields):
        file = heartbeat_file(self.folder.positions, str(self.attempts))
        write_unsynced(
            file,
            Heartbeat(node_id="n", pid=1, thread=1, native_thread=1, **fields).model_dump_json(),
        )

    def go_to(self, stage):
        self.steps += 1
        place = {"task": 1, "epoch": 1, "step": self.steps, "steps": 99}
        place = {"starting": {}, "training": place, "evaluating": place | {"step": 99}}[stage]
        position = Position(node="gpu-01", stage=stage, **place)
        write_unsynced(self.folder.position_file(self.trial, 0), position.model_dump_json())

    def stay(self, seconds, cpu=0.01, bytes=0, is_working=False, tick=5):
        """Let time pass, and return after how much of it the worker was killed, if it was."""
        config, state = {"trial": 0, "seed": 0}, SimpleNamespace(ray_actor=None)
        trial = SimpleNamespace(
            trial_id=str(self.attempts), status="RUNNING", config=config, temporary_state=state
        )
        for passed in range(tick, seconds + 1, tick):
            self.now, self.cpu = self.now + tick, self.cpu + cpu * tick
            self.bytes += bytes * tick
            if is_working:
                self.beat(stack=self.now)
            self.watch.on_step_end(0, [trial])
            if self.is_killed:
                self.queue.end(0, 0)
                return passed
        return None


@pytest.fixture
def scene(tmp_path, monkeypatch):
    return lambda **options: Scene(tmp_path, monkeypatch, **options)


@pytest.mark.parametrize(
    ("stage", "signs", "allowed"),
    [
        ("training", {}, 30),
        ("training", {"cpu": 1}, 2 * MINUTE),
        ("training", {"cpu": 1, "is_working": True}, 15 * MINUTE),
        ("starting", {}, 3 * MINUTE),
        ("evaluating", {}, 3 * MINUTE),
        ("evaluating", {"cpu": 1}, 10 * MINUTE),
    ],
)
def test_a_hang_is_ended_after_the_time_that_the_manual_gives(scene, stage, signs, allowed):
    run = scene()
    run.go_to(stage)
    assert allowed < run.stay(HOUR, **signs) <= allowed + 15


def test_slow_work_that_shows_life_is_left_alone(scene):
    run = scene()
    run.go_to("starting")
    assert not run.stay(20 * MINUTE, bytes=50_000)  # a download
    run.go_to("training")
    assert not run.stay(10 * MINUTE, cpu=1, is_working=True)  # a first step that compiles
    run.go_to("evaluating")
    assert not run.stay(HOUR, cpu=0.01, is_working=True)  # on a node that is overloaded
    assert not run.stay(HOUR, cpu=1)  # one long call, in a run whose steps are slow too
    assert not run.notices


def test_a_slow_disk_and_a_suspended_machine_are_no_stalls(scene):
    run = scene()
    run.go_to("training")
    assert not run.stay(5) and not run.stay(9 * HOUR, tick=9 * HOUR) and not run.stay(10)
    run.go_to("evaluating")
    run.beat(is_waiting=True)
    assert not run.stay(9 * MINUTE)


def test_an_outage_of_a_nodes_disk_is_told_and_is_no_stall_for_half_an_hour(scene):
    run = scene()
    run.go_to("training")
    run.is_reachable = False
    assert not run.stay(25 * MINUTE)
    assert ["has not answered for 5 min" in notice.text for notice in run.notices] == [True]
    run.is_reachable = True
    run.go_to("training")
    run.is_reachable = False
    assert 30 * MINUTE < run.stay(HOUR) < 34 * MINUTE


def test_a_run_that_waits_for_a_core_is_not_idle(scene):
    run = scene()
    run.go_to("training")
    run.is_runnable = True
    assert run.stay(HOUR) > 2 * MINUTE


def test_a_workers_first_step_gets_more_time_than_a_later_one(scene):
    run = scene()
    run.steps = -1
    run.go_to("training")
    assert 90 < run.stay(HOUR) <= 105


def test_the_timeout_follows_the_runs_own_steps(scene):
    run = scene()
    for seconds in (25, 150):
        run.go_to("training")
        assert not run.stay(seconds)
    run.go_to("training")
    assert run.stay(HOUR) == pytest.approx(10 * 150, rel=0.05)


@pytest.mark.parametrize(("cpu", "waits"), [(0, [30, 120]), (1, [120, 480, 1920])])
def test_a_run_that_always_hangs_gets_more_time_and_then_fails_with_its_place(scene, cpu, waits):
    run = scene()
    for attempt, wait in enumerate(waits):
        if attempt:
            run.start()
        run.go_to("training")
        assert wait < run.stay(HOUR, cpu) <= wait + 15
    ((_, record),), log = run.folder.snapshot().runs, run.bench.file("run.log").read_text()
    assert run.queue.is_exhausted and record.status == "failed" and "stall_minutes" in record.error
    for text in (record.error, log, *(notice.text for notice in run.notices)):
        assert "stalled" in text and "of task 1, epoch 1 on gpu-01 (at /me/mine.py:8)" in text
    assert ["tried again" in notice.text for notice in run.notices[-2:]] == [True, False]
    assert log.count(STACK) == len(waits) and "lost" not in log


def test_stalls_with_a_checkpoint_between_them_never_fail_a_run(scene):
    run = scene()
    for _ in range(4):
        run.go_to("training")
        assert run.stay(10 * MINUTE)
        run.start()
        run.bench.file("checkpoint.pt").write_text("newer")


def test_the_study_file_can_allow_a_longer_wait(scene):
    run = scene(stall_minutes=20)
    run.go_to("training")
    assert 20 * MINUTE < run.stay(HOUR) <= 21 * MINUTE


def test_an_attack_may_compute_but_not_sleep(scene):
    run = scene(is_attack=True)
    assert not run.stay(20 * MINUTE, cpu=1, is_working=True) and run.stay(4 * MINUTE)
    run.start()
    assert run.stay(HOUR) and "stalled" in run.folder.snapshot().runs[0][1].attack_errors["pgd"]


WORKER = """
import ctypes, subprocess
from pathlib import Path
from arcl_tune.study.ray.heartbeat import beating

with beating(Path("a.heartbeat"), "node"):
    subprocess.Popen(["sleep", "600"])
    Path("ready").touch() or ctypes.PyDLL(None).sleep(600)
"""


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_worker_that_holds_the_gil_or_is_frozen_is_ended_with_its_children(is_frozen):
    Path("worker.py").write_text(WORKER)
    with psutil.Popen([sys.executable, "worker.py"], stdout=subprocess.PIPE) as worker:
        wait_for(Path("ready").exists)
        if is_frozen:
            worker.suspend()
            wait_for(lambda: worker.status() == psutil.STATUS_STOPPED)
        beat = heartbeat.read_heartbeat(file := Path("a.heartbeat"))
        wait_for(lambda: not heartbeat.usage_of(beat, file).is_runnable)
        assert heartbeat.usage_of(beat, file).cpu_seconds > 0
        stack = heartbeat.end_worker(file)
        assert worker.stdout.read() == b""  # the child held the pipe too
    assert ('worker.py", line 8' in stack) != is_frozen
