"""The time to look for runs in the other studies under a root, and to take them.

The neighbours' runs are empty folders, since a look-up opens only those that have the right name.
The runs that are taken are real ones, of the `quick` preset's network.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch

from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.study.runs.train import TrainRunner
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.setup.sharing import Donors, take_finished_runs
from arcl_tune.study.store.folder import StudyFolder

SHORT = {"train.epochs": 1, "defense.name": "none", "data.tasks": 2, "data.eval_per_class": 2}
SEEDS = list(range(5))
TAKEN_CELLS = 4


def opened(path: Path, cells: int) -> StudyFolder:
    """A new sweep of that many cells."""
    grid = {"train.lr": [0.01 + cell / 1e5 for cell in range(cells)]}
    spec = load_sweep({"fixed": SHORT, "grid": grid, "seeds": SEEDS}, Options())
    open_study(folder := StudyFolder(path), spec, load_inputs(spec))
    return folder


def train(folder: StudyFolder) -> None:
    benchmarks = load_inputs(folder.read_study().spec).benchmarks
    for trial, run in folder.snapshot().runs:
        TrainRunner(folder, trial, run.seed).execute(benchmarks, torch.device("cpu"), {})


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000, help="the studies under the root")
    parser.add_argument("--runs-each", type=int, default=50, help="the runs of each of them")
    parser.add_argument("--sweep", type=int, default=5000, help="the runs of the large sweep")
    parser.add_argument("--within", help="a folder on the filesystem to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.within) as name:
        root = Path(name)
        for study in range(options.studies):
            for run in range(options.runs_each):
                (root / f"study{study}/runs/{study:06}{run:06}-seed0").mkdir(parents=True)
        large = opened(root / "large", options.sweep // len(SEEDS))
        times = [seconds(take_finished_runs, large) for _ in range(3)]
        print(f"looking for the {options.sweep:,} runs of a sweep: {median(times):.2f} s")

        donors, trial = Donors(large), large.read_trial(0)
        times = [seconds(donors.take, trial, 0) for _ in range(21)]
        print(f"looking for one run: {1000 * median(times):.1f} ms")

        train(opened(root / "donor", TAKEN_CELLS))
        donors, runs = Donors(large), large.snapshot().runs[: TAKEN_CELLS * len(SEEDS)]
        times = [seconds(donors.take, trial, run.seed) for trial, run in runs]
        assert large.snapshot().settled_runs == len(runs)
        print(f"finding, checking and taking one run: {1000 * median(times):.1f} ms")


if __name__ == "__main__":
    main()
