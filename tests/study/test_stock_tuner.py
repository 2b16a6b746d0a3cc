"""The script of docs/ray-tune.md under a stock Tuner: killed, restored and checked."""

import json
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

import arcl_tune
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.parent import _environment
from tests.study.helpers import FIVE_TASKS, OBJECTIVE, SMALL, cli, digits_file, wait_for

PAGE = Path(__file__).parents[2] / "docs" / "ray-tune.md"
# Its paths are relative, like the data's, though Tune moves each trial to a folder of its own.
LEARNER = """
import time
from pathlib import Path

from arcl_tune.plugin import ExperienceReplay


class Waits(ExperienceReplay):
    def begin_task(self):
        with open("begun.txt", "a") as log:
            log.write(str(self.run.task.past // 2 + 1))
        while self.run.task.past == 4 and Path("wait").exists():
            time.sleep(0.1)
"""
# A stock Ray would probe the clouds' metadata addresses, so the product's own starts first.
BEFORE = """
import pathlib, numpy
from arcl_tune.study.ray import child, launch

child._start_private_ray(launch.Launch(pathlib.Path(), {}))
numpy.random.seed(0)
"""
AFTER = """
import json, torch

everything = [result.metrics for result in results]
Path("results.json").write_text(json.dumps({"all": everything, "best": best.metrics}))
torch.save(model.state_dict(), "model.pt")
"""


@contextmanager
def running(script):
    """The script's process, which is killed at the end with all that it has started."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home, Path("script.log").open("a") as log:
        variables = _environment(Launch(Path(), {}), Path(home))
        variables["TUNE_GLOBAL_CHECKPOINT_S"] = "1"
        del variables["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"]
        command = [sys.executable, "-c", script]
        process = psutil.Popen(command, env=variables, stdout=log, stderr=subprocess.STDOUT)
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        each.send_signal(signal.SIGKILL)
            process.wait()


def test_the_example_is_killed_and_restored_and_matches_the_train_command():
    Path("waits.py").write_text(LEARNER)
    fixed = SMALL | FIVE_TASKS | digits_file(Path("digits.npz")) | {"learner.name": "waits:Waits"}
    example = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.S)[1]
    smaller = {
        '"train.epochs": 2': f"**{fixed}",
        "tune.loguniform(0.01, 0.3)": "tune.grid_search([0.1, 1e-9, 0.15])",  # one learns nothing
        "tune.uniform(0, 7)": "tune.uniform(0, 1)",
        "num_samples=6": "num_samples=1",
    }
    for shown, small in smaller.items():
        assert shown in example
        example = example.replace(shown, small)
    script, begun = BEFORE + example + AFTER, Path("begun.txt")

    def has_saved_two_tasks():
        assert process.poll() is None, Path("script.log").read_text()
        states = Path("tune_results/asha").glob("experiment_state-*.json")
        is_saved = any("checkpoint_000001" in state.read_text() for state in states)
        return is_saved and begun.read_text() == "123"

    Path("wait").touch()
    with running(script) as process:
        wait_for(has_saved_two_tasks)
    Path("wait").unlink()
    with running(script) as process:
        assert process.wait(600) == 0, Path("script.log").read_text()

    results = json.loads(Path("results.json").read_text())
    assert json.loads(Path("tune_results/asha/precision.json").read_text())["checks"] == []
    restored, stopped, _ = sorted(results["all"], key=lambda result: result["trial_id"])
    assert begun.read_text().startswith("123" + "345" + "1")
    assert (stopped["status"], stopped["tasks_done"]) == ("unfinished", 3)
    for name, result in {"restored": restored, "best": results["best"]}.items():
        sampled = {"train.lr": result["config"]["train.lr"], "aflc.enabled": True}
        sampled["aflc.alpha"] = result["config"]["aflc"]["alpha"]
        options = [f"--set={key}={value}" for key, value in (fixed | sampled).items()]
        assert cli("train", "--name", name, "--device", "cpu", *options).exit_code == 0
        (row,) = arcl_tune.status(f"studies/{name}").rows
        assert OBJECTIVE in row["metrics"] and row["metrics"].items() <= result.items()
    expected = arcl_tune.load_model("studies/best").state_dict()
    torch.testing.assert_close(torch.load("model.pt"), expected, rtol=0, atol=0)
