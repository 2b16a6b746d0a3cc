"""Searches whose runs are looked up in search_table.csv, and not trained.

That table has the class-IL balanced accuracy of real runs after every task, for a whole grid. To
write it again:

    arcl-tune sweep benchmarks/search_table.yaml
    python -m benchmarks.replay studies/search_table
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import arcl_tune
from arcl_tune.analysis.scores import noise_of
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.study.runs.first_task import first_task_settings
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.store.folder import StudyFolder
from benchmarks.simulation import finished_run, study_of

TABLE = Path(__file__).with_name("search_table.csv")
KNOBS = ["aflc.alpha", "defense.beta", "raer.rho"]
FIXED = {"defense.name": "trades", "aflc.enabled": True, "raer.enabled": True}
TASKS, SEEDS, SLOTS = 5, 3, 2

Cell = tuple[float, ...]
Space = Mapping[str, list[float]]


class Table:
    """The runs of the whole grid, each cell's mean over its seeds, and one run's seed noise."""

    def __init__(self) -> None:
        self._runs = pd.read_csv(TABLE)
        self.space = {knob: sorted(self._runs[knob].unique().tolist()) for knob in KNOBS}
        self.means = self.by_seed().mean(axis=1)
        self.noise = noise_of(self.by_seed().to_numpy()).variance ** 0.5

    def by_seed(self, task: int = TASKS) -> pd.DataFrame:
        """The scores after a task, with a row for each cell and a column for each seed."""
        return self._runs.pivot_table(f"task{task}", KNOBS, "seed")

    def goal(self, space: Space) -> float:
        """The least score that is within seed noise of the best in a part of the grid."""
        return self.means.loc[tuple(space[knob] for knob in KNOBS)].max() - self.noise


@dataclass(frozen=True)
class Signal:
    """The part of a trial's work by which halving first judges it. The default is all of it."""

    seeds: int = SEEDS
    tasks: int = TASKS


ONE_SEED = Signal(seeds=1)


class Replay:
    """One search by arcl-tune's trial queue, and the training that it would have cost.

    The product halves over seeds only. To try another signal, the first seed reports that signal.
    """

    def __init__(self, folder: StudyFolder, table: Table, number: int, signal: Signal) -> None:
        order = np.random.default_rng(number).permutation(SEEDS)
        self._folder, self._signal, self._full = folder, signal, table.by_seed()[order]
        self._cheap = table.by_seed(signal.tasks)[order[: signal.seeds]].mean(axis=1)
        self._reached: dict[tuple[Cell, int], int] = {}  # by run: how many tasks it has done
        self._first_tasks: set[object] = set()
        self.trials, self.best = 0, -np.inf  # the best of the trials that have every seed

    @property
    def cost(self) -> float:
        """The training so far, in whole runs. A shared first task counts once."""
        later = sum(self._reached.values()) - len(self._reached)
        return (len(self._first_tasks) + later) / TASKS

    def go_on(self, file: dict[str, Any], goal: float, most: float = np.inf) -> None:
        """Search as the study file says, until a trial reaches the goal or `most` is spent."""
        study = study_of(load_search(file, Options()))
        study.trial_count = int(study.spec.point_count)
        self._folder.write_study(study)
        queue = TrialQueue(self._folder, SLOTS)
        # One run at a time will do, because timing changes no proposal and no verdict.
        while self.best < goal and self.cost < most and (started := queue.start_next()):
            trial, seed = self._folder.read_trial(started[0]), started[1]
            cell = tuple(trial.params[knob] for knob in KNOBS)
            score = self._full.loc[cell].iloc[seed] if seed else self._cheap.loc[cell]
            run = finished_run(trial, seed, score)
            run.metrics[study.spec.objectives[0]] = score  # exact, with no rounding
            queue.end(*started, run)
            done = Signal() if seed else self._signal
            for each in range(done.seeds):
                self._reached[cell, each] = done.tasks
                self._first_tasks.add((each, *first_task_settings(trial.settings).items()))
            self.trials = trial.number + 1
            if seed == SEEDS - 1:
                self.best = max(self.best, self._full.loc[cell].mean())


@contextmanager
def replayed(table: Table, number: int, signal: Signal = ONE_SEED) -> Iterator[Replay]:
    """A search in a temporary folder. Its number sets the order of the table's seeds."""
    with tempfile.TemporaryDirectory() as root:
        yield Replay(StudyFolder(Path(root) / "study"), table, number, signal)


def search_file(space: Space, number: int, sampler: str = "gp", halving: bool = True) -> dict:
    """The study file of a search in a part of the grid. The defaults are fast_search.yaml's."""
    return {
        "name": "search",
        "fixed": FIXED,
        "space": dict(space),
        "sampler": {"name": sampler, "seed": number},
        "stopping": "seeds" if halving else "none",
        "seeds": list(range(SEEDS)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Write search_table.csv.")
    parser.add_argument("study", type=Path, help="a finished sweep of search_table.yaml")
    rows = []
    for row in arcl_tune.status(parser.parse_args().study).rows:
        assert row["status"] == "finished", "a cell's mean needs every seed"
        clean, robust = (row["matrices"][f"val/class_il/{kind}"] for kind in ("clean", "robust"))
        curve = (np.sqrt(np.mean(c) * np.mean(r)) for c, r in zip(clean, robust, strict=True))
        scores = {f"task{task}": round(score, 2) for task, score in enumerate(curve, start=1)}
        rows.append(row["params"] | {"seed": row["seed"]} | scores)
    pd.DataFrame(rows).to_csv(TABLE, index=False)


if __name__ == "__main__":
    main()
