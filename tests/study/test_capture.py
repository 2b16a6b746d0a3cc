"""`train.capture` auto and false are one experiment, and a run tells when it gave up its graphs."""

import pytest

from arcl_tune.config.keys import KEYS
from arcl_tune.config.resolve import resolve
from arcl_tune.core import auto_capture
from arcl_tune.core.cuda_graphs import Recorder
from arcl_tune.errors import InputError
from arcl_tune.study.setup.sharing import take_finished_runs
from arcl_tune.study.store.identity import fingerprint
from tests.study.helpers import SMALL, Bench, with_fixed

OFF, ON = (with_fixed({"train.capture": value}) for value in (False, True))


@pytest.fixture
def failing_recorder(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("no graph today")

    monkeypatch.setattr(auto_capture, "DEVICES", {"cpu"})
    monkeypatch.setattr(Recorder, "__call__", fail)


def test_the_setting_takes_auto_beside_the_spellings_of_true_and_false():
    parse = KEYS["train.capture"].parse
    assert [parse(text) for text in ("Auto", "true", "False", "on")] == ["auto", True, False, True]
    with pytest.raises(ValueError, match="neither true nor false; or give auto"):
        parse("always")


def test_a_default_run_has_the_fingerprint_that_it_always_had():
    default, off, on = (
        fingerprint(resolve("quick", given), {})
        for given in ({}, {"train.capture": False}, {"train.capture": True})
    )
    assert (default, off, on) == ("bcda5ad52b18", "bcda5ad52b18", "12f4377ad448")


def test_a_study_goes_on_and_lends_its_runs_across_auto_and_false(tmp_path):
    Bench(tmp_path, OFF).run()
    assert Bench(tmp_path, points=[]).folder.snapshot().runs[0][1].status == "finished"
    other = Bench(tmp_path, with_fixed({}) | {"name": "other"}).folder
    take_finished_runs(other)
    assert other.snapshot().runs[0][1].reused_from
    with pytest.raises(InputError, match=r"train\.capture: auto -> true"):
        Bench(tmp_path, ON, points=[])


@pytest.mark.usefixtures("failing_recorder")
def test_the_record_and_the_log_tell_of_a_failed_recording_once(tmp_path):
    bench = Bench(tmp_path)
    bench.run(stop_after_tasks=1)
    run = bench.run()
    (note,) = run.notes
    assert run.status == "finished" and "no graph today" in note
    assert any(note in file.read_text() for file in bench.file("run.json").parent.glob("*.log"))


@pytest.mark.usefixtures("failing_recorder")
def test_false_in_the_file_reaches_the_runs_that_were_stored_under_auto(tmp_path):
    Bench(tmp_path)
    run = Bench(tmp_path, OFF, points=[]).run()
    assert (run.status, run.notes, run.settings["train.capture"]) == ("finished", [], False)


def test_auto_in_the_file_reaches_the_runs_that_were_stored_under_false(tmp_path):
    Bench(tmp_path, OFF).run(stop_after_tasks=1)
    assert Bench(tmp_path, points=[]).run().settings["train.capture"] == "auto"


@pytest.mark.parametrize(
    "cells",
    [{"grid": {"train.capture": [False, True]}}, {"variants": {"a": {"train.capture": False}}}],
)
def test_a_cell_that_says_false_keeps_it(tmp_path, cells):
    bench = Bench(tmp_path, {"fixed": SMALL, "seeds": [0]} | cells, points=[])
    assert bench.run().settings["train.capture"] is False
