"""Whole studies whose processes are killed, or whose runs cannot be trained."""

import subprocess
import sys
from pathlib import Path

import arcl_tune
from tests.study.disruptions import FAULTS, disrupt
from tests.study.helpers import SMALL, cli, finished_at, mlflow_runs, write_study_file

GREEDY = """
import os, pathlib, signal, torch
from arcl_tune.core.learners.er import ExperienceReplay

class Refused(ExperienceReplay):
    def step(self, stream):
        if pathlib.Path("scarce").exists():
            torch.empty(2**60, dtype=torch.uint8)
        return super().step(stream)

class Killed(ExperienceReplay):
    def step(self, stream):
        if pathlib.Path("scarce").exists():
            os.kill(os.getpid(), signal.SIGKILL)  # as the kernel ends a process out of memory
        return super().step(stream)
"""


SWALLOWING = """
import signal, time
from arcl_tune.cli import main

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def command(prog_name):
    try:
        Finalised()
        time.sleep(60)
        print("went on")
    finally:
        time.sleep(1.5)
        print("tidied up")

main.app = command
main.main()
"""


def test_a_signal_that_python_swallows_still_stops_the_command_and_lets_it_tidy_up():
    done = subprocess.run([sys.executable, "-c", SWALLOWING], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (143, "tidied up\n")


def test_each_kind_of_kill_leaves_a_search_as_an_unbroken_one_beside_it(tmp_path):
    unbroken, *disrupted = disrupt(tmp_path, len(FAULTS), seed=1, options=["--no-report"])
    assert len(unbroken) == 10 and disrupted
    assert all(outcome == unbroken for outcome in disrupted)


def test_runs_out_of_memory_show_the_cause_and_are_retried_alone_as_the_sweep_grows(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("greedy.py").write_text(GREEDY)
    Path("scarce").touch()
    variants = {name: {"learner.name": f"greedy:{name}"} for name in ("Killed", "Refused")}
    study = {"fixed": SMALL, "variants": variants | {"er": {}}, "seeds": [0]}
    first = cli("sweep", write_study_file(Path("memory.yaml"), study), "--no-report")
    assert first.exit_code == 1 and "2 failed, 1 finished" in first.stdout
    assert "out of memory" in first.stdout and "can't allocate memory" in first.stdout
    before = finished_at(path := Path("studies/memory"))

    Path("scarce").unlink()
    study["variants"]["other_data"] = {"data.train_per_class": 7}
    assert cli("sweep", write_study_file(Path("memory.yaml"), study), "--no-report").exit_code == 0
    assert before and before.items() < finished_at(path).items()
    offered = [sum(row["buffer"]["offered"][0]) for row in arcl_tune.status(path).rows]
    assert offered == [2 * 5 * per_class for per_class in (12, 12, 12, 7)]  # epochs × classes
    _, _, children = mlflow_runs(path.parent, "memory")
    assert [child.info.status for child in children] == ["FINISHED"] * 4
