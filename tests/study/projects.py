"""A user's project, whose files a test edits between commands."""

import importlib
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import arcl_tune
from arcl_tune.core.trainer import Trainer
from tests.study.helpers import UNDEFENDED, without_ray

TINY = UNDEFENDED | {"train.epochs": 1, "data.eval_per_class": 2, "threat.eps": 0}
BLOCKS = """
from torch import nn

def body(pixels):
    return nn.Sequential(nn.Flatten(), nn.Linear(pixels, 2), nn.ReLU())
"""
MINE = """
import blocks

def mlp(shape):
    return blocks.body(shape.channels * shape.height * shape.width)
"""
LEARNER = """
from arcl_tune.plugin import Learner, LearnerSettings, Step

class Own(LearnerSettings):
    scale: float = 1.0

class Scaled(Learner):
    settings: Own

    def step(self, stream):
        new = self.run.supervise(stream, candidates=len(stream))
        return Step(new.losses.mean() * getattr(self.settings, "scale", 0.5), new.admitted)
"""


class Project:
    """The working directory, with mine.py, its helper blocks.py, and learner.py."""

    def __init__(self):
        self.trained = []  # the settings of each run that has trained its last epoch
        for name, text in {"mine": MINE, "blocks": BLOCKS, "learner": LEARNER}.items():
            self.write(f"{name}.py", text)

    def write(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(dedent(text))
        importlib.invalidate_caches()

    def edit(self, name, old, new):
        text = Path(name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def widen(self, width=64):
        self.write("blocks.py", BLOCKS.replace("pixels, 2", f"pixels, {width}"))

    def train(self, values=None, **options):
        values = TINY | (values or {"backbone.name": "mine:mlp"})
        return arcl_tune.train(overrides=values, progress=False, **options)

    def launch(self, study, **options):
        """Run a search or a sweep. Returns its results, and how many runs it has trained."""
        before = len(self.trained)
        command = arcl_tune.search if "space" in study else arcl_tune.sweep
        with without_ray():
            results = command(study, **{"progress": False, "report": False} | options)
        return results, len(self.trained) - before


@pytest.fixture
def project(monkeypatch):
    monkeypatch.setattr("arcl_tune.tracking.mirror.Mirror.sync", lambda self, is_live: "")
    made, train_epoch = Project(), Trainer.train_epoch

    def counted(trainer):
        result = train_epoch(trainer)
        made.trained += [trainer.settings] if trainer.finished else []
        return result

    monkeypatch.setattr(Trainer, "train_epoch", counted)
    return made


def forget_modules(folder):
    """Drop a project's modules, as a new process would not have them."""
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def only_run(results):
    ((_, run),) = results.snapshot.runs
    return run
