"""Faults around a run: the disk, the tracking server, and someone else's study."""

import resource
import signal
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import arcl_tune
from arcl_tune.tracking import follow
from tests.study.helpers import SMALL, STUDY, Bench, cli


@contextmanager
def files_of_at_most(size):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_write_that_finds_no_room_keeps_the_last_checkpoint_and_names_the_cause(tmp_path):
    bench = Bench(tmp_path / "full")
    bench.run(stop_after_tasks=2)
    checkpoint = bench.file("checkpoint.pt").read_bytes()
    with files_of_at_most(len(checkpoint) // 2):
        failed = bench.run()
    assert failed.status == "failed" and "File too large" in failed.error
    assert bench.file("checkpoint.pt").read_bytes() == checkpoint
    assert not list(tmp_path.rglob("*.partial"))
    assert bench.run().matrices == Bench(tmp_path / "roomy").run().matrices


def test_a_server_that_never_answers_holds_up_no_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(follow, "LAST_SYNC_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        results = arcl_tune.train(overrides=SMALL, root=tmp_path)
    assert results.is_complete and "did not catch up in time" in caplog.text


def test_reading_a_study_runs_none_of_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("theirs.py").write_text(
        "import pathlib\npathlib.Path('ran').touch()\n"
        "from arcl_tune.core.learners.er import ExperienceReplay\n"
        "class Replay(ExperienceReplay): pass\n"
    )
    bench = Bench(tmp_path, STUDY | {"fixed": STUDY["fixed"] | {"learner.name": "theirs:Replay"}})
    assert bench.run().status == bench.run(seed=1).status == "finished"
    Path("ran").unlink()
    for command in ("status", "export", "report"):
        assert cli(command, bench.folder.path).stdout and not Path("ran").exists()
