"""The job as a careful user of stock Ray Tune, OptunaSearch and the MLflow callback does it.

A widened search is told the earlier results, so that it does not start from nothing.
"""

import json
import sys
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import ray
from optuna.distributions import IntDistribution
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch

from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core.data.benchmark import Benchmark, load_benchmark
from arcl_tune.study.ray.parent import NO_PROBE_FILE
from benchmarks.replay import FIXED, KNOBS, SEEDS, SLOTS, Cell, Space, Table
from benchmarks.whole_job import plain_run
from benchmarks.whole_job.job import ablation_variants, spaces

History = list[tuple[Cell, float]]


def positions(space: Space) -> dict[str, IntDistribution]:
    """The space as positions in its lists, so that the sampler knows the order of the values."""
    return {knob: IntDistribution(0, len(space[knob]) - 1) for knob in KNOBS}


def cell_at(space: Space, point: dict[str, int]) -> Cell:
    return tuple(space[knob][point[knob]] for knob in KNOBS)


def point_of(space: Space, cell: Cell) -> dict[str, int]:
    return {knob: space[knob].index(value) for knob, value in zip(KNOBS, cell, strict=True)}


def replay(table: Table, number: int, remembers: bool = True) -> list[int]:
    """The trials that each search needs with OptunaSearch's default sampler, on the table.

    Unless it `remembers`, the widened search is a new one that knows nothing of the first.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    history: History = []
    counts = []
    for space in spaces(table):
        history = history if remembers else []
        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=number)
        )
        for cell, score in history:
            told = {"params": point_of(space, cell), "distributions": positions(space)}
            study.add_trial(optuna.trial.create_trial(value=score, **told))
        running, before, goal = deque[optuna.Trial](), len(history), table.goal(space)
        # A search that has spent as much as the whole grid is counted as a success.
        while all(s < goal for _, s in history) and len(history) < len(table.means):
            while len(running) < SLOTS:
                running.append(study.ask(positions(space)))
            cell = cell_at(space, (trial := running.popleft()).params)
            study.tell(trial, table.means[cell])
            history.append((cell, table.means[cell]))
        counts.append(len(history) - before)
    return counts


def search_trial(point: dict[str, int], space: Space, data: Benchmark, epochs: int) -> dict:
    config = FIXED | dict(zip(KNOBS, cell_at(space, point), strict=True))
    runs = [plain_run.train(config, data, seed, epochs) for seed in range(SEEDS)]
    return {"score": np.mean([plain_run.balanced_faa(run) for run in runs])}


def ablation_run(config: dict[str, Any], data: Benchmark, epochs: int) -> dict:
    run = plain_run.train(config["variant"], data, config["seed"], epochs)
    return {"score": plain_run.balanced_faa(run)}


def run(root: Path, trials: list[int], number: int, epochs: int) -> None:
    """Really do the job, with these numbers of trials, and write its winner to ROOT/best.json."""
    assert (Path.home() / NO_PROBE_FILE).exists(), "python -m benchmarks.whole_job starts this"
    ray.init(address="local", include_dashboard=False, _temp_dir=str(Path.home() / "r"))
    data = to_settings(resolve("quick", {})).data

    def fit(name: str, trainable: Any, space: dict[str, Any], **options: Any) -> tune.ResultGrid:
        mlflow = MLflowLoggerCallback(f"sqlite:///{root}/mlflow.db", experiment_name=name)
        results = tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(mode="max", metric="score", **options),
            run_config=tune.RunConfig(name, str(root), callbacks=[mlflow], verbose=0),
        ).fit()
        assert not results.errors, results.errors
        return results

    history: History = []
    validation = load_benchmark(data, "val")
    for stage, (space, count) in enumerate(zip(spaces(Table()), trials, strict=True)):
        earlier = {
            "points_to_evaluate": [point_of(space, cell) for cell, _ in history],
            "evaluated_rewards": [score for _, score in history],
        }
        searcher = OptunaSearch(positions(space), "score", "max", seed=number, **earlier)
        trial = tune.with_parameters(search_trial, space=space, data=validation, epochs=epochs)
        options = {"search_alg": searcher, "num_samples": count, "max_concurrent_trials": SLOTS}
        results = fit(f"search{stage}", trial, {}, **options)
        history += [(cell_at(space, each.config), each.metrics["score"]) for each in results]
    grid = {
        "variant": tune.grid_search(ablation_variants()),
        "seed": tune.grid_search(list(range(SEEDS))),
    }
    test = load_benchmark(data, "test")
    fit("ablation", tune.with_parameters(ablation_run, data=test, epochs=epochs), grid)
    (root / "best.json").write_text(json.dumps(max(history, key=lambda each: each[1])[0]))
    ray.shutdown()


if __name__ == "__main__":
    run(Path.cwd(), *json.loads(sys.argv[1]))
