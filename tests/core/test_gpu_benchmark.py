"""`python -m benchmarks.gpu` works in miniature, with the core's dependencies alone."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.learners import LEARNERS
from benchmarks.gpu import __main__ as command
from benchmarks.gpu import aflc, speed
from benchmarks.gpu.bench import Bench, Failure, Table, in_processes
from tests.core.helpers import CPU

BARE = """
import gc, sys
for name in "ray optuna mlflow yaml rich typer pandas psutil sklearn scipy matplotlib timm".split():
    sys.modules[name] = None
sys.modules["safetensors"] = sys.modules["pyautoattack"] = sys.modules["tqdm"] = None
import torch
from arcl_tune.core import evaluation, probe
from benchmarks.gpu import __main__ as command, bench
evaluation.EVALUATION_STEPS = 1  # this and the probe would take half of the time
probe.check_backbone = lambda *arguments: None
if not torch.cuda.is_available():  # so that each forked process need not set torch up again
    bench.finish(bench.Bench(torch.device("cpu"), True, 1, None, None, 0, 0).short_run({}))
    gc.freeze()
command.main()
"""


def bench(seconds=3600):
    return Bench(CPU, True, 1, None, None, 0, deadline=time.time() + seconds)


def test_every_part_prints_its_table(device):
    pixels = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
    labels = np.arange(40) % 10
    np.savez(
        "cifar.npz",
        x_train=pixels[:30],
        y_train=labels[:30],
        x_test=pixels[30:],
        y_test=labels[30:],
    )
    options = [
        "--miniature",
        "--cifar=cifar.npz",
        f"--device={device}",
        "--at-once=1",
        "--per-class=2",
        "--minutes=600",
    ]
    paths = [str(Path(command.__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    done = subprocess.run(
        [sys.executable, "-c", BARE, *options],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "FAILED" not in done.stdout, done.stdout + done.stderr
    parts = dict(part.split("\n", 1) for part in done.stdout.split("## ")[1:])
    assert list(parts) == list(command.PARTS) and all("torch " in part for part in parts.values())
    for name in (*LEARNERS, *DEFENSES.keys() - {"at"}):
        assert f".name={name}` | " in parts["methods"]
    assert parts["capture"].count("| the same |") == 5 and "other numbers than" in parts["capture"]
    assert "| captured | 2 |" in parts["speed"] and "| captured | attack |" in parts["speed"]
    assert "| all |" in parts["speed"] and "| in all | 5× |" in parts["speed"]
    assert "| 83.3 | at least 16 |" in parts["aflc-large"]
    assert "| 92.6 | at least 63 |" in parts["aflc-small"]
    assert all(f"\n| {name} | " in parts["aflc-trades"] for name in aflc.AFLC)


def test_a_row_that_fails_or_dies_leaves_the_others(capsys):
    jobs = {"raises": partial(int, "x"), "dies": partial(os._exit, 1), "works": partial(list, "a|")}
    table = Table("job", "first", "second")
    for name, cells in in_processes(bench(), jobs):
        table.add([name], cells)
    raises, dies, works = capsys.readouterr().out.splitlines()[-3:]
    assert "FAILED**: ValueError" in raises and "its process died" in dies
    assert works == r"| works | a | \| |" and not table.passed


def test_a_deadline_ends_the_jobs_and_names_them():
    jobs = dict.fromkeys("ab", partial(time.sleep, 3600))
    results = dict(in_processes(bench(seconds=0.05), jobs))
    assert list(results) == ["a", "b"] and all("in time" in str(r) for r in results.values())


def test_a_failed_part_sets_the_exit_status_after_the_others_have_run(monkeypatch, capsys):
    monkeypatch.setattr(command, "PARTS", {"methods": lambda _: False, "speed": lambda _: True})
    monkeypatch.setattr(command, "in_processes", lambda *_: [("machine", "a card")])
    monkeypatch.setattr(sys, "argv", ["gpu", "methods", "speed"])
    with pytest.raises(SystemExit, match=r"failed: methods\.$"):
        command.main()
    assert "## speed" in capsys.readouterr().out


@pytest.mark.parametrize(("rate", "images"), [(100, 576), (10_000, 5000), (1, None)])
def test_whole_cifar_is_cut_to_what_the_time_allows(rate, images, monkeypatch):
    monkeypatch.setattr(speed, "throughput", lambda *_: rate)
    monkeypatch.setattr(time, "time", lambda: 0)
    found = aflc._affordable(bench(seconds=360), {}, available=5000)
    assert found == images if images else isinstance(found, Failure)
