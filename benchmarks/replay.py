"""Replay search strategies against an exhaustive table of real runs.

    python -m benchmarks.replay [--replays 50]

search_table.csv has each run's class-IL balanced accuracy after every task. To make it anew:

    arcl-tune sweep benchmarks/search_table.yaml
    python -m benchmarks.replay --study studies/search_table
"""

import argparse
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
from arcl_tune.study.search import halving
from arcl_tune.study.search.proposals import propose, results_awaited
from arcl_tune.study.search.trial_scores import TrialScores

TABLE = Path(__file__).with_name("search_table.csv")
KNOBS = ["aflc.alpha", "defense.beta", "raer.rho"]
FIXED = {"defense.name": "trades", "aflc.enabled": True, "raer.enabled": True}
EPOCHS, FEW_EPOCHS, TASKS, SEEDS, SLOTS = 10, 3, 5, 3, 2


@dataclass(frozen=True)
class Signal:
    """What a trial is first judged by."""

    seeds: int = SEEDS
    epochs: int = EPOCHS
    tasks: int = TASKS

    @property
    def cost(self) -> float:
        return self.seeds / SEEDS * self.epochs / EPOCHS * self.tasks / TASKS

    @property
    def cost_to_finish(self) -> float:
        """In training steps. Runs of fewer epochs are no part of the full ones."""
        return 1 - self.cost if self.epochs == EPOCHS else 1

    def by_seed(self, table: pd.DataFrame) -> pd.DataFrame:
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


def tabulate(study: Path) -> None:
    rows = []
    for row in arcl_tune.status(study).rows:
        assert row["status"] == "finished", "a cell's mean needs every seed"
        clean, robust = (row["matrices"][f"val/class_il/{kind}"] for kind in ("clean", "robust"))
        curve = (np.sqrt(np.mean(c) * np.mean(r)) for c, r in zip(clean, robust, strict=True))
        scores = {f"task{task}": round(score, 2) for task, score in enumerate(curve, start=1)}
        rows.append(row["params"] | {"seed": row["seed"]} | scores)
    pd.DataFrame(rows).to_csv(TABLE, index=False)


def replay(
    table: pd.DataFrame, sampler: str, signal: Signal | None, number: int
) -> Iterator[tuple[float, float]]:
    """After each trial that finishes: the share of the grid's compute spent, and its score.

    The sampler and the halving are the product's own. Any signal takes the first seed's place.
    """
    order = np.random.default_rng(number).permutation(SEEDS)
    full, cheap = (each.by_seed(table)[order] for each in (Signal(), signal or Signal()))
    study = {
        "fixed": FIXED,
        "space": {knob: sorted(table[knob].unique().tolist()) for knob in KNOBS},
        "sampler": {"name": sampler, "seed": number},
        "stopping": "seeds" if signal else "none",
        "seeds": list(range(SEEDS)),
    }
    spec, spent = load_search(study, Options()), 0.0
    trials: list[TrialScores] = []
    for count in range(len(full)):
        params = propose(spec, trials, results_awaited(spec, count, SLOTS))
        cell = tuple(params[knob] for knob in KNOBS)
        trial = TrialScores(
            params, ["finished"] * SEEDS, full.loc[cell].to_numpy(copy=True)[:, None]
        )
        if signal:
            trial.by_seed[0] = cheap.loc[cell].iloc[: signal.seeds].mean()
        first = TrialScores(params, ["finished"] + ["unfinished"] * (SEEDS - 1), trial.by_seed)
        goes_on = not signal or halving.verdict(spec, first, trials) == "train"
        spent += signal.cost + goes_on * signal.cost_to_finish if signal else 1
        if not goes_on:
            trial.statuses[1:], trial.by_seed[1:] = ["pruned"] * (SEEDS - 1), np.nan
        trials.append(trial)
        if goes_on:
            yield spent / len(full), full.loc[cell].mean()


def costs_to_reach(steps: Iterator[tuple[float, float]], goals: list[float]) -> list[float]:
    """Infinite for a goal that is not reached with half of the grid's compute."""
    costs = [np.inf] * len(goals)
    for spent, score in steps:
        if spent > 0.5:
            break
        costs = [min(c, spent) if score >= g else c for c, g in zip(costs, goals, strict=True)]
        if max(costs) < np.inf:
            break
    return costs


def print_correlations(table: pd.DataFrame) -> None:
    """A signal shares noise with the full result, so one seed's is also held against the others."""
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
    parser.add_argument("--replays", type=int, default=50)
    parser.add_argument("--study", type=Path, help="first write the table from this sweep")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.study:
        tabulate(options.study)
    table = pd.read_csv(TABLE)
    scores = Signal().by_seed(table)
    truth, noise = scores.mean(axis=1), noise_of(scores.to_numpy()).variance ** 0.5
    goals = [truth.max() - noise, truth.max() - noise / SEEDS**0.5]
    print(f"{len(truth)} cells from {truth.min():.1f} to {truth.max():.1f}, at {truth.idxmax()}")
    for name, goal in zip(("one run", "a mean"), goals, strict=True):
        print(f"within the noise of {name} ({truth.max() - goal:.1f}): {(truth >= goal).sum()}")
    print_correlations(table)
    print("share of the grid's compute for each goal: median, 9 replays of 10; met with a fifth")
    for sampler, name in STRATEGIES:
        replays = (replay(table, sampler, SIGNALS.get(name), n) for n in range(options.replays))
        costs = np.array([costs_to_reach(steps, goals) for steps in replays])
        median, most = np.quantile(costs, [0.5, 0.9], axis=0, method="inverted_cdf")
        cells = zip(median, most, (costs <= 0.2).mean(axis=0), strict=True)
        text = " | ".join("{:5.1%} {:5.1%}; {:4.0%}".format(*cell) for cell in cells)
        print(f"{sampler:7} {name or 'no stopping':17} {text}", flush=True)


if __name__ == "__main__":
    main()
