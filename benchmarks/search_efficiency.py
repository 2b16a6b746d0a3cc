"""How much compute each sampler and stopping rule needs to find a good setting.

The product's trial queue runs each search, but a run's score is looked up in search_table.csv and
nothing is trained. That table has the class-IL balanced accuracy of real runs after every task, for
a whole grid. To write the table again:

    arcl-tune sweep benchmarks/search_table.yaml
    python -m benchmarks.search_efficiency --study studies/search_table
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats

import arcl_tune
from arcl_tune.analysis.scores import noise_of
from arcl_tune.config.study_file import Options, load_search
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.store.folder import StudyFolder
from benchmarks.simulation import finished_run, study_of

TABLE = Path(__file__).with_name("search_table.csv")
KNOBS = ["aflc.alpha", "defense.beta", "raer.rho"]
FIXED = {"defense.name": "trades", "aflc.enabled": True, "raer.enabled": True}
EPOCHS, FEW_EPOCHS, TASKS, SEEDS, SLOTS = 10, 3, 5, 3, 2


@dataclass(frozen=True)
class Signal:
    """The part of a trial's work by which halving first judges it. The default is all of it."""

    seeds: int = SEEDS
    epochs: int = EPOCHS
    tasks: int = TASKS

    @property
    def cost(self) -> float:
        """The signal's training steps, as a share of a full trial's."""
        return self.seeds / SEEDS * self.epochs / EPOCHS * self.tasks / TASKS

    @property
    def cost_to_finish(self) -> float:
        """The steps that are then left. A run of fewer epochs cannot be continued."""
        return 1 - self.cost if self.epochs == EPOCHS else 1

    def by_seed(self, table: pd.DataFrame) -> pd.DataFrame:
        """The signal's scores, with a row for each cell and a column for each seed."""
        runs = table[table["train.epochs"] == self.epochs]
        return runs.pivot_table(f"task{self.tasks}", KNOBS, "seed")


SIGNALS = {
    "1 seed": Signal(seeds=1),
    "2 seeds": Signal(seeds=2),
    "3 epochs": Signal(epochs=FEW_EPOCHS),
    "3 epochs, 1 seed": Signal(epochs=FEW_EPOCHS, seeds=1),
    **{f"task {task}": Signal(tasks=task) for task in range(1, TASKS)},
}
STRATEGIES = [
    *((sampler, None) for sampler in ("random", "nsga2", "tpe", "gp")),
    *(
        (sampler, signal)
        for signal in ("1 seed", "3 epochs", "3 epochs, 1 seed", "task 2")
        for sampler in ("random", "gp")
    ),
]


def write_table(study: Path) -> None:
    """Write search_table.csv from a finished sweep of search_table.yaml."""
    rows = []
    for row in arcl_tune.status(study).rows:
        assert row["status"] == "finished", "a cell's mean needs every seed"
        clean, robust = (row["matrices"][f"val/class_il/{kind}"] for kind in ("clean", "robust"))
        curve = (np.sqrt(np.mean(c) * np.mean(r)) for c, r in zip(clean, robust, strict=True))
        scores = {f"task{task}": round(score, 2) for task, score in enumerate(curve, start=1)}
        rows.append(row["params"] | {"seed": row["seed"]} | scores)
    pd.DataFrame(rows).to_csv(TABLE, index=False)


def search(
    table: pd.DataFrame, sampler: str, signal: Signal | None, number: int
) -> Iterator[tuple[float, float]]:
    """Yield the share of the grid's compute spent so far, and the score, of each finished trial.

    The product halves over seeds only. To try another signal, the first seed reports that signal.
    """
    order = np.random.default_rng(number).permutation(SEEDS)
    first = signal or Signal(seeds=1)
    full = Signal().by_seed(table)[order]
    cheap = first.by_seed(table)[order[: first.seeds]].mean(axis=1)
    content = {
        "fixed": FIXED,
        "space": {knob: sorted(table[knob].unique().tolist()) for knob in KNOBS},
        "sampler": {"name": sampler, "seed": number},
        "stopping": "seeds" if signal else "none",
        "trials": len(full),
        "seeds": list(range(SEEDS)),
    }
    study, spent = study_of(load_search(content, Options())), 0.0
    with tempfile.TemporaryDirectory() as root:
        folder = StudyFolder(Path(root) / "study")
        folder.write_study(study)
        queue = TrialQueue(folder, SLOTS)
        # One run at a time will do, because timing changes no proposal and no verdict.
        while started := queue.start_next():
            trial, seed = folder.read_trial(started[0]), started[1]
            cell = tuple(trial.params[knob] for knob in KNOBS)
            score = full.loc[cell].iloc[seed] if seed else cheap.loc[cell]
            run = finished_run(trial, seed, score)
            run.metrics[study.spec.objectives[0]] = score  # exact, with no rounding
            folder.write_run(trial, run)
            queue.end(*started)
            if seed == 0:
                spent += first.cost
            elif seed == SEEDS - 1:
                spent += first.cost_to_finish
                yield spent / len(full), full.loc[cell].mean()


def costs_to_reach(steps: Iterator[tuple[float, float]], goals: list[float]) -> list[float]:
    """The compute spent to reach each goal; infinite if it is more than half of the grid's."""
    costs = [np.inf] * len(goals)
    for spent, score in steps:
        if spent > 0.5:
            break
        costs = [min(c, spent) if score >= g else c for c, g in zip(costs, goals, strict=True)]
        if max(costs) < np.inf:
            break
    return costs


def print_correlations(table: pd.DataFrame) -> None:
    """Print each signal's rank correlation with the full result.

    The two share their seeds' noise, so one seed's signal is also compared with the other seeds.
    """
    full = Signal().by_seed(table)

    def correlation(signal: Signal, own: list[int], against: list[int]) -> float:
        means = (signal.by_seed(table)[own].mean(axis=1), full[against].mean(axis=1))
        return stats.spearmanr(*means).statistic

    orders = [np.roll(range(SEEDS), turn).tolist() for turn in range(SEEDS)]
    print("signal, its cost, rank correlation with the full result; of one seed with the others")
    for name, signal in SIGNALS.items():
        whole = np.mean([correlation(signal, order[: signal.seeds], order) for order in orders])
        apart = np.mean([correlation(signal, order[:1], order[1:]) for order in orders])
        print(f"{name:17} {signal.cost:4.0%} {whole:5.2f}; {apart:5.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--searches", type=int, default=30, help="for each strategy")
    parser.add_argument("--study", type=Path, help="first write the table from this sweep")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.study:
        write_table(options.study)
    table = pd.read_csv(TABLE)
    scores = Signal().by_seed(table)
    truth, noise = scores.mean(axis=1), noise_of(scores.to_numpy()).variance ** 0.5
    goals = [truth.max() - noise, truth.max() - noise / SEEDS**0.5]
    print(f"{len(truth)} cells from {truth.min():.1f} to {truth.max():.1f}, at {truth.idxmax()}")
    for name, goal in zip(("one run", "a mean"), goals, strict=True):
        print(f"within the noise of {name} ({truth.max() - goal:.1f}): {(truth >= goal).sum()}")
    print_correlations(table)
    print("share of the grid's compute for each goal: median, 9 searches of 10; met with a fifth")
    for sampler, name in STRATEGIES:
        searches = (search(table, sampler, SIGNALS.get(name), n) for n in range(options.searches))
        costs = np.array([costs_to_reach(steps, goals) for steps in searches])
        median, most = np.quantile(costs, [0.5, 0.9], axis=0, method="inverted_cdf")
        cells = zip(median, most, (costs <= 0.2).mean(axis=0), strict=True)
        text = " | ".join("{:5.1%} {:5.1%}; {:4.0%}".format(*cell) for cell in cells)
        print(f"{sampler:7} {name or 'no stopping':17} {text}", flush=True)


if __name__ == "__main__":
    main()
