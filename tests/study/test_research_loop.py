"""One study through a researcher's changes of mind, with every trained epoch counted."""

import multiprocessing
import os
import signal
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pytest
import torch

import arcl_tune
from arcl_tune.core.trainer import Trainer
from arcl_tune.errors import InputError
from tests.study.helpers import SMALL, digits_file, without_ray

MINE = """
from torch import nn
import blocks

def net(shape):
    return nn.Sequential(*blocks.stem(shape.channels), nn.AdaptiveAvgPool2d(2), nn.Flatten())
"""
BLOCKS = """
from torch import nn

def stem(channels):
    return [nn.Conv2d(channels, {width}, 3), nn.ReLU()]
"""
EPOCHS_OF_A_RUN = 2  # one for each task
REFUSED = 2

# The tests' own process has threads, but none of them holds anything that a launch needs.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def launch(study, dies_at_rename=None, **options):
    """Run `search` in a new process, which may be killed as it renames its Nth file."""

    def command():
        train_epoch, rename, renamed = Trainer.train_epoch, os.replace, []

        def counted(trainer):
            with Path("epochs").open("a") as log:
                log.write(".")
            return train_epoch(trainer)

        def fatal(*paths, **places):
            renamed.append(paths)
            if len(renamed) == dies_at_rename:
                with Path("unsaved").open("a") as log:
                    print(paths[1], file=log)
                os.kill(os.getpid(), signal.SIGKILL)
            rename(*paths, **places)

        Trainer.train_epoch, os.replace, os.rename = counted, fatal, fatal
        with without_ray(), mock.patch("arcl_tune.api.launch.mirrored", lambda *_: nullcontext()):
            try:
                assert arcl_tune.search(study, progress=False, report=False, **options).is_complete
            except InputError as refusal:
                Path("refusal").write_text(str(refusal))
                os._exit(REFUSED)

    process = multiprocessing.get_context("fork").Process(target=command)
    process.start()
    process.join()
    return process.exitcode


def finished(name):
    """When each finished run of a study ended."""
    path = Path("studies", name)
    rows = arcl_tune.status(path).rows if (path / "study.json").exists() else []
    return {row["finished_at"] for row in rows if row["status"] == "finished"}


def step(study, runs, **options):
    """Launch until the study is complete, and check that it trained this many runs and no more."""
    Path("epochs").write_text("")
    Path("unsaved").write_text("")
    kills, name = 0, study["name"]
    kept = set() if options.get("retrain") else finished(name)
    # Each launch dies one file later than the last, so the kills fall on all kinds of writes.
    while status := launch(study, kills + 1, **options):
        assert status == -signal.SIGKILL
        kills += 1
        assert kept <= finished(name)
        kept = kept if options.get("retrain") else finished(name)
    assert kept <= finished(name) and kills
    # Only a kill in the saving of a checkpoint costs anything, and that is its one epoch.
    lost = Path("unsaved").read_text().count("checkpoint.pt")
    assert len(Path("epochs").read_text()) == runs * EPOCHS_OF_A_RUN + lost


def scores(path):
    rows = (row for row in arcl_tune.status(path).rows if not row["dropped"])
    return {(row["settings"]["buffer.size"], row["settings"]["train.lr"]): row for row in rows}


def test_no_run_is_trained_twice_and_none_is_stale_however_often_it_is_killed():
    torch.optim.SGD(
        [torch.zeros(1)], lr=1
    )  # its imports take seconds, so each launch inherits them
    Path("mine.py").write_text(MINE)
    Path("blocks.py").write_text(BLOCKS.format(width=4))
    fixed = SMALL | digits_file(Path("d.npz")) | {"backbone.name": "mine:net", "train.epochs": 1}
    study = {"name": "first", "fixed": fixed, "sampler": "random", "trials": 9, "seeds": [0]}

    study["space"] = {"train.lr": [0.1, 0.2]}
    step(study, 2)
    study["space"] = {"train.lr": [0.1, 0.2, 0.4]}
    step(study, 1)
    study["space"] = {"train.lr": [0.2, 0.4], "buffer.size": [20, 40]}
    step(study, 2)
    Path("blocks.py").write_text("# A comment.\n" + BLOCKS.format(width=4))
    step(study, 0)
    stale = scores("studies/first")

    Path("blocks.py").write_text(BLOCKS.format(width=32))
    assert launch(study) == REFUSED and scores("studies/first") == stale
    assert "blocks.py" in Path("refusal").read_text()
    step(study, 4, retrain=True)

    # The run at a rate of 0.1 is of the former code, so this study trains that one too.
    second = study | {"name": "second", "fixed": fixed | {"buffer.size": 20}}
    step(second | {"space": {"train.lr": [0.1, 0.2, 0.4, 0.8]}}, 2)
    donors = {rate: row["reused_from"] for (_, rate), row in scores("studies/second").items()}
    assert donors == {0.1: None, 0.2: "first", 0.4: "first", 0.8: None}

    everything = study | {"space": {"train.lr": [0.1, 0.2, 0.4, 0.8], "buffer.size": [20, 40]}}
    assert launch(everything, root="fresh") == 0
    fresh = scores("fresh/first")
    for point, row in [*scores("studies/first").items(), *scores("studies/second").items()]:
        assert row["matrices"] == fresh[point]["matrices"]
    assert any(row["matrices"] != fresh[point]["matrices"] for point, row in stale.items())
