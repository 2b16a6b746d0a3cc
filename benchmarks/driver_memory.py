"""The memory of the command and of Ray's processes during a real sweep of many tiny runs."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from arcl_tune.study.ray import child

TINY = {"defense.name": "none", "train.epochs": 1, "data.tasks": 1, "data.eval_per_class": 1}


def megabytes(command: psutil.Process) -> str:
    """The resident memory of the command, Tune's driver, Ray's services and the workers."""
    sizes = {"command": command.memory_info().rss, "driver": 0, "Ray": 0, "workers": 0}
    for process in command.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            line = " ".join(process.cmdline())
            part = "workers" if line.startswith("ray::") else "Ray"
            sizes["driver" if child.__name__ in line else part] += process.memory_info().rss
    return ", ".join(f"{name} {size / 1e6:.0f} MB" for name, size in sizes.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=800)
    # The defaults look at the same point of each Tuner's life, which is 200 runs on two cores.
    parser.add_argument("--first", type=int, default=150, help="runs before the first look")
    parser.add_argument("--every", type=int, default=200, help="runs between two looks")
    options = parser.parse_args()
    rates = [0.1 + number / 1e4 for number in range(options.runs)]
    study = {"fixed": TINY | {"data.train_per_class": 3}, "grid": {"train.lr": rates}, "seeds": [0]}
    with tempfile.TemporaryDirectory() as root:
        (file := Path(root) / "many.yaml").write_text(json.dumps(study))
        command = [sys.executable, "-m", "arcl_tune", "sweep", file, "--root", root, "--no-report"]
        sweep = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        endings = (line for line in sweep.stderr if line.startswith("trial "))
        for count, _ in enumerate(endings, start=1):
            if count in range(options.first, options.runs, options.every):
                print(f"after {count} runs: {megabytes(sweep)}", flush=True)
        sys.exit(sweep.wait())


if __name__ == "__main__":
    main()
