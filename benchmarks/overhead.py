"""The time that Ray, Optuna, MLflow and checkpoints add to a search.

The search is timed from its first run's start to its last run's end, which leaves start-up out. The
same runs are then trained in plain processes that write nothing, with as many at once.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import joblib
import torch

import arcl_tune
from arcl_tune.config.keys import Values, to_settings
from arcl_tune.core.data.benchmark import load_benchmark
from benchmarks.loops import train_bare

STUDY = Path(__file__).parents[1] / "search_spaces" / "aflc_alpha.yaml"


def bare_run(values: Values, seed: int) -> tuple[float, float]:
    """Train one run outside any study, and return the times of its start and end."""
    torch.set_num_threads(1)
    data = load_benchmark(to_settings(values).data, "val")
    start = time.time()
    train_bare(values, seed, data)
    return start, time.time()


def span(runs: list[tuple[float, float]]) -> float:
    """The seconds from the first start to the last end."""
    return max(end for _, end in runs) - min(start for start, _ in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=28, help="a task; they set a run's length")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        overrides = {"train.epochs": options.epochs}
        results = arcl_tune.search(
            STUDY, trials=options.trials, seeds=[0, 1], overrides=overrides, root=root, report=False
        )
    runs = [run for _, run in results.snapshot.runs]
    searched = span([(run.started_at.timestamp(), run.finished_at.timestamp()) for run in runs])
    with multiprocessing.get_context("spawn").Pool(joblib.cpu_count()) as pool:
        bare = pool.starmap(bare_run, [(run.settings, run.seed) for run in runs], chunksize=1)
    each = sum(end - start for start, end in bare) / len(bare)
    print(
        f"{len(runs)} runs of {each:.1f} s: {searched:.1f} s in a search, {span(bare):.1f} s bare; "
        f"the overhead is {1 - span(bare) / searched:.1%} of the search"
    )


if __name__ == "__main__":
    main()
