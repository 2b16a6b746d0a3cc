"""The cost of proposing, recording and watching as a search of five knobs grows to 1,000 trials.

The real schedule, progress and MLflow mirror run in this process, on simulated results.
"""

import tempfile
import time
from collections.abc import Callable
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

SIZES, TIMED_TRIALS = (20, 100, 1000), 5


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    study, records = search_design(FIVE_KNOBS, SIZES[-1], seeds=2)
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

        def one_trial(schedule: TrialQueue) -> tuple[float, float, float]:
            runs: list[tuple[int, int]] = []
            proposing = seconds(lambda: runs.extend(schedule.start_next() for _ in range(2)))
            recording = sum(seconds(lambda r=r: (finish(*r), schedule.end(*r))) for r in runs)
            return proposing, recording + seconds(watch), seconds(watch)

        for earlier, size in zip((0, *SIZES), SIZES, strict=False):
            for record in records[earlier : size - TIMED_TRIALS]:
                folder.write_trial(record)
                finish(record.number, 0), finish(record.number, 1)
            watch()
            schedule = TrialQueue(folder, slots=2)
            times = [one_trial(schedule) for _ in range(TIMED_TRIALS)][1:]
            proposing, recording, idle = map(fmean, zip(*times, strict=True))
            print(
                f"{size:5} trials: proposing {proposing:.2f} s, recording and mirroring a trial "
                f"{recording:.2f} s, a look that finds nothing new {1000 * idle:.0f} ms, "
                f"memory {psutil.Process().memory_info().rss / 1e6:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
