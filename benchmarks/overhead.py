"""What Ray, Optuna, MLflow and checkpoints add to a search, against the same runs made bare.

Start-up is left out on both sides: the search is timed from its first run's start to its last run's
end. The runs are then repeated in plain processes, as many at once, which write nothing.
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
from arcl_tune.core.trainer import Trainer

STUDY = Path(__file__).parents[1] / "search_spaces" / "aflc_alpha.yaml"


def bare_run(values: Values, seed: int) -> tuple[float, float]:
    torch.set_num_threads(1)
    settings = to_settings(values)
    benchmark = load_benchmark(settings.data, "val")
    start = time.time()
    trainer = Trainer(settings, benchmark, seed, torch.device("cpu"))
    while not trainer.finished:
        trainer.train_epoch()
    return start, time.time()


def span(runs: list[tuple[float, float]]) -> float:
    return max(end for _, end in runs) - min(start for start, _ in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=28, help="choose them for 30 s a run")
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
