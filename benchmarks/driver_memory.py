"""The memory of the command and of Ray's processes during a real sweep of many tiny runs."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

TINY = {"defense.name": "none", "train.epochs": 1, "data.tasks": 1, "data.eval_per_class": 1}


def megabytes(command: psutil.Process) -> str:
    sizes = {"command": command.memory_info().rss, "driver": 0, "Ray": 0, "workers": 0}
    for process in command.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            line = " ".join(process.cmdline())
            part = "driver" if "ray_child" in line else "workers" if line[:5] == "ray::" else "Ray"
            sizes[part] += process.memory_info().rss
    return ", ".join(f"{name} {size / 1e6:.0f} MB" for name, size in sizes.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=800)
    rates = [0.1 + number / 1e4 for number in range(parser.parse_args().runs)]
    study = {"fixed": TINY | {"data.train_per_class": 3}, "grid": {"train.lr": rates}, "seeds": [0]}
    with tempfile.TemporaryDirectory() as root:
        (file := Path(root) / "many.yaml").write_text(json.dumps(study))
        command = [sys.executable, "-m", "arcl_tune", "sweep", file, "--root", root, "--no-report"]
        sweep = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        endings = (line for line in sweep.stderr if line.startswith("trial "))
        for count, _ in enumerate(endings, start=1):
            if count % 200 == 150:  # at the same point of each Tuner's life, on two cores
                print(f"after {count} runs: {megabytes(sweep)}", flush=True)
        sys.exit(sweep.wait())


if __name__ == "__main__":
    main()
