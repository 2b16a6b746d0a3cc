"""A study's state and best trials, as text on standard output."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from arcl_tune.analysis import ranking
from arcl_tune.analysis.results import Results
from arcl_tune.config.keys import format_point
from arcl_tune.config.metrics import NAMES, SCENARIOS
from arcl_tune.progress import format_duration
from arcl_tune.study.snapshot import Trial

BEST_SHOWN = 5
PROBLEMS_SHOWN = 5
_BESIDE_OBJECTIVES = ("clean_faa", "robust_faa", "clean_forgetting", "clean_learning")


def print_study(results: Results) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    for line in _state(results):
        console.print(line, soft_wrap=True)
    if not results.ranked:
        console.print("No trial has finished on every seed, so there is nothing to rank.")
    elif results.snapshot.study.spec.kind == "train":
        console.print(_run_table(results))
    else:
        _print_rankings(console, results)


def _state(results: Results) -> list[str]:
    snapshot = results.snapshot
    spec = snapshot.study.spec
    counts = ", ".join(f"{count} {status}" for status, count in sorted(results.counts.items()))
    state = "complete"
    if not results.is_complete:
        share = snapshot.runs_done / snapshot.planned_runs
        state = f"{'running' if results.is_running else 'stopped'} at {int(100 * share)}%"
    compute = format_duration(sum(run.seconds for _, run in snapshot.runs))
    lines = [f"{spec.name}: {state}. Runs: {counts}. Training time: {compute}."]
    if snapshot.study.trial_count < spec.trials:
        lines.append(f"The space holds only {snapshot.study.trial_count} different trials.")
    problems = [(trial, run) for trial, run in snapshot.runs if run.error]
    problems.sort(key=lambda pair: pair[1].status != "failed")
    for trial, run in problems[:PROBLEMS_SHOWN]:
        lines.append(f"  trial {trial.number}, seed {run.seed} {run.status}: {run.error}")
    if len(problems) > PROBLEMS_SHOWN:
        lines.append(f"  and {len(problems) - PROBLEMS_SHOWN} more; 'arcl-tune export' lists them")
    for trial, run in snapshot.runs:
        if results.is_running and run.started_at and run.status == "unfinished":
            lines.append(f"  trial {trial.number}, seed {run.seed}: {int(100 * run.progress)}%")
    return lines


def _print_rankings(console: Console, results: Results) -> None:
    trials, objectives = results.snapshot.trials, results.objectives
    if len(objectives) == 1:
        title, best = f"Best trials by {objectives[0]}", results.ranked[:BEST_SHOWN]
    else:
        title = f"Pareto front of {' and '.join(objectives)}"
        best = ranking.pareto_front(trials, objectives)
    sections = {title: best}
    if by_size := ranking.best_per_value(trials, objectives, "buffer.size"):
        sections[f"What memory buys: the best {objectives[0]} at each buffer size"] = by_size
    for title, shown in sections.items():
        console.print(f"\n{title}")
        console.print(_trial_table(shown, objectives))
    seeds = len(results.snapshot.study.spec.seeds)
    spread = f"Mean ± standard deviation over {seeds} seeds" if seeds > 1 else "One seed, no spread"
    console.print(f"\n{spread}, in percent. The best of many scores is optimistic.")


def _trial_table(trials: Sequence[Trial], objectives: list[str]) -> Table:
    prefix = objectives[0].rpartition("/")[0]
    metrics = list(dict.fromkeys(objectives + [f"{prefix}/{name}" for name in _BESIDE_OBJECTIVES]))
    table = _table("trial")
    table.add_column("settings", overflow="fold")
    for metric in metrics:
        heading = metric.removeprefix(f"{prefix}/").removeprefix("val/")
        table.add_column("\n".join(heading.rsplit("_", 1)), justify="right", overflow="fold")
    for trial in trials:
        point = format_point(trial.record.params, separator="\n")
        table.add_row(str(trial.record.number), point, *(_cell(trial, name) for name in metrics))
    return table


def _run_table(results: Results) -> Table:
    split = results.snapshot.study.spec.split
    table = _table(f"{split} split, %")
    for scenario in SCENARIOS:
        table.add_column(scenario, justify="right")
    for name in NAMES:
        table.add_row(name, *(_cell(results.ranked[0], f"{split}/{s}/{name}") for s in SCENARIOS))
    return table


def _table(first_heading: str) -> Table:
    return Table(first_heading, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))


def _cell(trial: Trial, metric: str) -> str:
    if metric not in trial.means:
        return "-"
    spread = f"±{trial.spreads[metric]:.1f}" if trial.spreads else ""
    return f"{trial.means[metric]:.1f}{spread}"
