"""The cost of proposing, recording and watching trials, as a search of five knobs grows.

The product's trial queue, progress reader and MLflow mirror run here on simulated results.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import torch

from arcl_tune.progress.work import TrainingWork
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.tracking.mirror import Mirror
from arcl_tune.tracking.store import Store
from benchmarks.simulation import FIVE_KNOBS, finished_run, planted, search_design

TIMED_TRIALS = 5


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials",
        type=int,
        nargs="+",
        default=[20, 100, 1000],
        help=f"the sizes at which to measure, rising by at least {TIMED_TRIALS}",
    )
    sizes = parser.parse_args().trials
    torch.set_num_threads(1)
    study, records = search_design(FIVE_KNOBS, sizes[-1], seeds=2)
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as root:
        folder = StudyFolder(Path(root) / "study")
        folder.write_study(study)
        work, mirror = TrainingWork(folder.path), Mirror(folder.path, Store.at(Path(root)))

        def finish(number: int, seed: int) -> None:
            trial = folder.read_trial(number)
            score = planted(trial.settings) + generator.normal()
            folder.write_run(trial, finished_run(trial, seed, float(score)))

        def watch() -> None:
            work.states()
            mirror.sync(is_live=True)

        def one_trial(queue: TrialQueue) -> tuple[float, float, float]:
            """The times to propose a trial, to record it, and to look again at no change."""
            runs: list[tuple[int, int]] = []
            proposing = cpu_seconds(lambda: runs.extend(queue.start_next() for _ in range(2)))
            recording = sum(cpu_seconds(lambda r=r: (finish(*r), queue.end(*r))) for r in runs)
            return proposing, recording + cpu_seconds(watch), cpu_seconds(watch)

        for earlier, size in pairwise([0, *sizes]):
            for record in records[earlier : size - TIMED_TRIALS]:
                folder.write_trial(record)
                finish(record.number, 0), finish(record.number, 1)
            watch()
            queue = TrialQueue(folder, slots=2)
            times = [one_trial(queue) for _ in range(TIMED_TRIALS)][1:]
            proposing, recording, idle = map(fmean, zip(*times, strict=True))
            print(
                f"{size:5} trials: proposing {proposing:.2f} s, recording and mirroring a trial "
                f"{recording:.2f} s, a check that finds nothing new {1000 * idle:.0f} ms, "
                f"memory {psutil.Process().memory_info().rss / 1e6:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
