"""How much compute each sampler and stopping rule needs to find a good setting.

The product's trial queue runs each search, but a run's score is looked up in search_table.csv.
"""

import argparse

import numpy as np
import torch
from scipy import stats

from benchmarks.replay import ONE_SEED, SEEDS, TASKS, Signal, Table, replayed, search_file

SIGNALS = {
    "1 seed": ONE_SEED,
    "2 seeds": Signal(seeds=2),
    **{f"task {task}": Signal(tasks=task) for task in range(1, TASKS)},
    **{f"1 seed, task {task}": Signal(seeds=1, tasks=task) for task in (2, 3)},
}
STRATEGIES = [
    *((sampler, None) for sampler in ("random", "nsga2", "tpe", "gp")),
    ("random", "1 seed"),
    *(("gp", signal) for signal in ("1 seed", "task 2", "1 seed, task 2", "1 seed, task 3")),
]
MOST = 0.5  # a search is given up at this share of the grid's compute


def print_correlations(table: Table) -> None:
    """Print each signal's rank correlation with the full result.

    The two share their seeds' noise, so one seed's signal is also compared with the other seeds.
    """
    full = table.by_seed()

    def correlation(signal: Signal, own: list[int], against: list[int]) -> float:
        means = (table.by_seed(signal.tasks)[own].mean(axis=1), full[against].mean(axis=1))
        return stats.spearmanr(*means).statistic

    orders = [np.roll(range(SEEDS), turn).tolist() for turn in range(SEEDS)]
    print("| signal | share of a trial's cost | with the full result | one seed, with the others |")
    for name, signal in SIGNALS.items():
        whole = np.mean([correlation(signal, order[: signal.seeds], order) for order in orders])
        apart = np.mean([correlation(signal, order[:1], order[1:]) for order in orders])
        cost = signal.seeds / SEEDS * signal.tasks / TASKS
        print(f"| {name} | {cost:.0%} | {whole:.2f} | {apart:.2f} |")


def share_needed(table: Table, sampler: str, signal: Signal | None, number: int) -> float:
    """The share of the grid's compute that a search needs to get within seed noise of the best."""
    goal, grid = table.goal(table.space), len(table.means) * SEEDS
    with replayed(table, number, signal or ONE_SEED) as search:
        search.go_on(search_file(table.space, number, sampler, bool(signal)), goal, MOST * grid)
        return search.cost / grid if search.best >= goal else np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--searches", type=int, default=30, help="for each strategy")
    searches = range(parser.parse_args().searches)
    torch.set_num_threads(1)
    table = Table()
    means, near = table.means, (table.means >= table.goal(table.space)).sum()
    print(f"{len(means)} cells from {means.min():.1f} to {means.max():.1f}, at {means.idxmax()}")
    print(f"{near} are within one run's seed noise of the best, which is {table.noise:.1f}")
    print_correlations(table)
    print("| sampler | halving by | median | in 9 of 10 searches |")
    for sampler, name in STRATEGIES:
        shares = [share_needed(table, sampler, SIGNALS.get(name), n) for n in searches]
        quantiles = np.quantile(shares, [0.5, 0.9], method="inverted_cdf")
        cells = (f"{share:.0%}" if share < np.inf else f"over {MOST:.0%}" for share in quantiles)
        print(f"| `{sampler}` | {name or 'none'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
