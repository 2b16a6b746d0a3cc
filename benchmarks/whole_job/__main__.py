"""One whole job, done with stock Ray Tune, Optuna, MLflow and plain PyTorch, and with arcl-tune.

The job is a search of three knobs until a trial is within seed noise of the best, the same again
after α is widened, and the ablation of the components. It is measured in three parts:

- replay counts the runs that each side needs, over many searches of search_table.csv.
- quick really does the job on the quick preset, with each side's mean numbers of trials.
- resnet multiplies the counts by the measured time of a ResNet-18 step.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from scipy import stats

import arcl_tune
from arcl_tune.study.ray.parent import private_head
from benchmarks import loops
from benchmarks.replay import FIXED, KNOBS, SEEDS, Table, replayed, search_file
from benchmarks.whole_job import stock
from benchmarks.whole_job.job import ABLATION, STAGES, ablation_variants, spaces

OURS, STOCK, FORGETFUL = "arcl-tune", "stock", "stock, with a new search for the widening"
Counts = dict[str, np.ndarray]
"""By side: an array of searches × stages."""


def our_search(table: Table, number: int) -> np.ndarray:
    """The trials, and below them the runs, that arcl-tune needs in each of the two searches."""
    with replayed(table, number) as search:
        so_far = [(0, 0.0)]
        for space in spaces(table):
            search.go_on(search_file(space, number), table.goal(space))
            so_far.append((search.trials, search.cost))
    return np.diff(so_far, axis=0).T


def replay(table: Table, searches: int) -> tuple[Counts, Counts]:
    """The trials and the runs that each side needs. The ablation is the same work for all."""
    trials = {
        side: np.array([stock.replay(table, n, side == STOCK) for n in range(searches)])
        for side in (STOCK, FORGETFUL)
    }
    runs = {side: SEEDS * counts for side, counts in trials.items()}
    trials[OURS], runs[OURS] = np.stack([our_search(table, n) for n in range(searches)], axis=1)
    ablation = np.full((searches, 1), len(ablation_variants()) * SEEDS)
    return trials, {side: np.hstack([counts, ablation]) for side, counts in runs.items()}


def saving(theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
    """The ratio of two sides' mean runs, and the ends of its 95% interval over the searches."""
    totals = [each.sum(axis=1) for each in (theirs, ours)]

    def ratio(theirs: np.ndarray, ours: np.ndarray) -> float:
        return theirs.mean() / ours.mean()

    interval = stats.bootstrap(totals, ratio, method="percentile", rng=0).confidence_interval
    return np.array([ratio(*totals), *interval])


def call(command: list[str], **options: Any) -> None:
    """Run a command, and show its output only if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stderr)


def with_stock_tools(root: Path, trials: list[int], epochs: int) -> tuple[float, ...]:
    """Do the job on a Ray that is as private as arcl-tune's own. Return the winning cell."""
    variables = os.environ | private_head(root)
    variables |= {"PYTHONPATH": str(Path(__file__).parents[2]), "RAY_USAGE_STATS_ENABLED": "0"}
    variables["MLFLOW_DISABLE_TELEMETRY"] = "true"
    command = [sys.executable, "-m", stock.__name__, json.dumps([trials, 0, epochs])]
    call(command, cwd=root, env=variables)
    return tuple(json.loads((root / "best.json").read_text()))


def with_arcl_tune(root: Path, trials: list[int], epochs: int) -> tuple[float, ...]:
    """Do the job on the command line, with MLflow and every report. Return the winning cell."""
    common = ["--root", str(root), "--set", f"train.epochs={epochs}"]
    command, file = [sys.executable, "-m", "arcl_tune"], root / "search.yaml"
    for space, count in zip(spaces(Table()), np.cumsum(trials), strict=True):
        file.write_text(yaml.safe_dump(search_file(space, 0)))
        call([*command, "search", str(file), "--trials", str(count), *common])
    call([*command, "sweep", str(ABLATION), *common])
    best = arcl_tune.status(root / "search").best["params"]
    return tuple(best[knob] for knob in KNOBS)


def print_real_job(table: Table, trials: Counts, epochs: int) -> None:
    print("\n| side | trials | wall time, s | winner | its score in the table |")
    seconds = []
    for side, job in {STOCK: with_stock_tools, OURS: with_arcl_tune}.items():
        counts = [max(1, round(mean)) for mean in trials[side].mean(axis=0)]
        with tempfile.TemporaryDirectory(dir="/tmp") as root:  # Ray needs a short path
            start = time.perf_counter()
            winner = job(Path(root), counts, epochs)
            seconds.append(time.perf_counter() - start)
        cells = (side, counts, f"{seconds[-1]:.0f}", winner, f"{table.means[winner]:.1f}")
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print(f"quick, really run: {seconds[0] / seconds[1]:.2f}×; the best is {table.means.max():.1f}")


def step_ratio(size: loops.StepOptions, rounds: int) -> float:
    """The plain ER+TRADES step's time over arcl-tune's, which also does AFLC and RAER."""
    steps = {"plain": loops.PlainTrades(size), "ours": loops.TrainerLoop(size, FIXED)}
    steps["plain"]()  # to warm it up, as the other's first task has
    times = loops.alternate(steps, rounds, size.device)
    return statistics.median(each["plain"] / each["ours"] for each in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--skip", nargs="*", choices=["quick", "resnet"], default=[])
    parser.add_argument("--searches", type=int, default=100, help="to replay on each side")
    parser.add_argument("--epochs", type=int, default=10, help="a task, in the real job")
    parser.add_argument("--rounds", type=int, default=3, help="of timing a ResNet-18 step")
    loops.StepOptions.add_to(parser)
    options = parser.parse_args()
    torch.set_num_threads(1)

    print(loops.machine(options.device))
    trials, runs = replay(table := Table(), options.searches)
    factors = {"fewer runs": 1.0}
    if "resnet" not in options.skip:
        factors["ResNet-18"] = step_ratio(loops.StepOptions.of(options), options.rounds)
        print(f"A step of ResNet-18 is {factors['ResNet-18']:.2f} times as fast.")
    print("\n| side |", " | ".join([*STAGES, "in all", *factors]), "|")
    for side, counts in runs.items():
        cells = [f"{mean:.1f}" for mean in (*counts.mean(axis=0), counts.sum(axis=1).mean())]
        gains = (factor * saving(counts, runs[OURS]) for factor in factors.values())
        cells += ["{:.1f}× ({:.1f} to {:.1f})".format(*gain) for gain in gains if side != OURS]
        print("|", side, "|", " | ".join(cells), "|", flush=True)
    if "quick" not in options.skip:
        print_real_job(table, trials, options.epochs)


if __name__ == "__main__":
    main()
