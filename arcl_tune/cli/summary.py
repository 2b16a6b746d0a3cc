"""A study's state and best trials, as text on standard output."""

from collections.abc import Collection, Sequence

from rich.console import Console
from rich.table import Table

from arcl_tune.analysis import ranking
from arcl_tune.analysis.answer import answer_of, health_of
from arcl_tune.analysis.report.sections.answer import health_sentence, paragraphs
from arcl_tune.analysis.results import Results
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.cli.attack_summary import print_attacks
from arcl_tune.cli.tables import new_table, score_cell, settings_cell
from arcl_tune.metrics import METRICS, SCENARIOS
from arcl_tune.progress.display import format_duration
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.snapshot import Trial

BEST_SHOWN = 5
PROBLEMS_SHOWN = 5
_BESIDE_OBJECTIVES = ("clean_faa", "robust_faa", "clean_forgetting", "clean_learning")


def print_evaluation(results: Results) -> None:
    console = _console_after_state(results)
    print_attacks(console, results)
    _print_health(console, results)


def print_study(results: Results) -> None:
    console = _console_after_state(results)
    kind = results.snapshot.study.spec.kind if results.ranked else None
    if kind == "train":
        _print_run(console, results)
    elif kind == "sweep":
        _print_cells(console, results)
    elif kind == "search":
        _print_rankings(console, results)
    print_attacks(console, results)
    if kind == "train":  # its table is its answer
        _print_health(console, results)
    else:
        evidence = StudyStats.of(StudyFolder(results.path), results.snapshot)
        _print_paragraphs(console, paragraphs(answer_of(evidence)))


def _print_health(console: Console, results: Results) -> None:
    _print_paragraphs(console, [health_sentence(health_of(StudyStats(results.snapshot)))])


def _print_paragraphs(console: Console, texts: list[str]) -> None:
    for text in filter(None, texts):
        console.print(f"\n{text}", soft_wrap=not console.is_terminal)


def _console_after_state(results: Results) -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    for line in _state(results):
        console.print(line, soft_wrap=True)
    return console


def _state(results: Results) -> list[str]:
    snapshot = results.snapshot
    spec = snapshot.study.spec
    counts = ", ".join(f"{count} {status}" for status, count in sorted(results.counts.items()))
    state = "complete"
    if not results.is_complete:
        share = snapshot.runs_done / snapshot.planned_runs
        state = f"{'running' if results.is_running else 'stopped'} at {int(100 * share)}%"
    compute = format_duration(sum(run.seconds for _, run in snapshot.distinct_runs))
    lines = [f"{spec.name}: {state}. Runs: {counts}. Training time: {compute}."]
    if snapshot.study.trial_count < spec.trials:
        lines.append(f"The space holds only {snapshot.study.trial_count} different trials.")
    if shared := len(snapshot.runs) - len(snapshot.distinct_runs):
        lines.append(f"{shared} of the runs are the same as another cell's, and trained only once.")
    problems = [(trial, run) for trial, run in snapshot.distinct_runs if run.error]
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
    console.print(f"\n{_units(results)}")


def _print_cells(console: Console, results: Results) -> None:
    spec = results.snapshot.study.spec
    console.print(f"\n{results.objectives[0].rpartition('/')[0]}")
    console.print(
        _trial_table(ranking.in_file_order(results.snapshot), results.objectives, spec.grid)
    )
    console.print(f"\n{_units(results)}")


def _units(results: Results) -> str:
    seeds = len(results.snapshot.study.spec.seeds)
    spread = f"Mean ± standard deviation over {seeds} seeds" if seeds > 1 else "One seed, no spread"
    return f"{spread}, in percent."


def _trial_table(
    trials: Sequence[Trial], objectives: list[str], grid: Collection[str] = ()
) -> Table:
    prefix = objectives[0].rpartition("/")[0]
    metrics = list(dict.fromkeys(objectives + [f"{prefix}/{name}" for name in _BESIDE_OBJECTIVES]))
    table = new_table("trial")
    table.add_column("settings", overflow="fold")
    for metric in metrics:
        heading = metric.removeprefix(f"{prefix}/").removeprefix("val/")
        table.add_column("\n".join(heading.rsplit("_", 1)), justify="right", overflow="fold")
    for trial in trials:
        cells = (score_cell(trial, name) for name in metrics)
        table.add_row(str(trial.record.number), settings_cell(trial, grid), *cells)
    return table


def _print_run(console: Console, results: Results) -> None:
    split = results.snapshot.study.spec.split
    table = new_table(f"{split} split, %")
    for scenario in SCENARIOS:
        table.add_column(scenario, justify="right")
    for name in METRICS:
        table.add_row(
            name, *(score_cell(results.ranked[0], f"{split}/{s}/{name}") for s in SCENARIOS)
        )
    console.print(table)
