"""Faults around a run: the disk, the tracking server, and someone else's study."""

import random
import resource
import signal
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import arcl_tune
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.store.tensors import load_tensors, save_tensors
from arcl_tune.tracking import follow
from tests.study.helpers import SMALL, Bench, cli, with_fixed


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
    bench.run(stop_after_tasks=1)
    checkpoint = bench.file("checkpoint.pt").read_bytes()
    with files_of_at_most(len(checkpoint) // 2):
        failed = bench.run()
    assert failed.status == "failed" and "File too large" in failed.error
    assert "checkpoint.pt" in failed.error
    assert bench.file("checkpoint.pt").read_bytes() == checkpoint
    assert not list(tmp_path.rglob("*.partial"))
    assert bench.run().matrices == Bench(tmp_path / "roomy").run().matrices


@pytest.mark.parametrize("kept", [0, 0.5])
def test_records_that_were_cut_short_cost_no_run(tmp_path, caplog, kept):
    bench = Bench(tmp_path)
    bench.run(), bench.attack("pgd"), bench.run(seed=1, stop_after_tasks=1)
    rows = arcl_tune.export(bench.folder.path)
    records = {file: file.read_bytes() for file in tmp_path.rglob("*.json")}
    assert {"study.json", "run.json", "pgd-40.json"} <= {file.name for file in records}
    for file, content in records.items():
        file.write_bytes(content[: int(kept * len(content))])
    assert arcl_tune.export(bench.folder.path) == rows
    assert TrialQueue(Bench(tmp_path, points=[]).folder, slots=1).start_next() == (0, 1)
    assert {file: file.read_bytes() for file in records} == records
    assert caplog.text.count("restored from its spare") == len(records)


def test_a_damaged_model_is_named_with_a_remedy_that_works(tmp_path):
    bench = Bench(tmp_path)
    matrices = bench.run().matrices
    bench.attack("pgd", images=20)
    whole = bench.file("final.pt").read_bytes()
    for damaged in (whole[:1000], whole[:32768] + bytes(4096) + whole[36864:]):
        bench.file("final.pt").write_bytes(damaged)
        assert "final.pt is damaged" in bench.attack("pgd").attack_errors["pgd"]
    bench.file("run.json").unlink()
    assert bench.run().matrices == matrices
    assert not bench.file("attacks").exists()  # on a GPU, the new model would be another
    assert "pgd" in bench.attack("pgd").attacks


def test_damage_anywhere_in_a_checkpoint_is_noticed_or_harmless(tmp_path):
    file, weights = tmp_path / "checkpoint.pt", torch.arange(3000.0)
    save_tensors(file, {"weights": weights})
    whole, chance, noticed = file.read_bytes(), random.Random(0), 0
    for _ in range(300):
        at = chance.choice([chance.randrange(len(whole)), len(whole) - chance.randrange(1, 600)])
        flipped = bytes([whole[at] ^ 1 << chance.randrange(8)])
        file.write_bytes(whole[:at] + chance.choice([flipped, b""]) + whole[at + 1 :])
        state = load_tensors(file)
        noticed += state is None
        assert state is None or torch.equal(state["weights"], weights)
    assert noticed > 200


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
    study = with_fixed({"learner.name": "theirs:Replay"})
    bench = Bench(tmp_path, study)
    assert bench.run().status == bench.run(seed=1).status == "finished"
    Path("ran").unlink()
    del sys.modules["theirs"]
    for command in ("status", "export", "report"):
        assert cli(command, bench.folder.path).stdout and not Path("ran").exists()
    Bench(tmp_path, study)  # opening it for training does, so the commands would have shown
    assert Path("ran").exists()
