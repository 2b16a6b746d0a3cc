"""What the commands print about a study: its state, its scores and the next steps."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from rich import box
from rich.console import Console
from rich.table import Table

from arcl_tune.analysis import ranking
from arcl_tune.analysis.health import health_of
from arcl_tune.analysis.results import Results
from arcl_tune.analysis.words import SPLIT_NAMES, cell_name, counted
from arcl_tune.config.spec import StudySpec
from arcl_tune.metrics import ATTACKS, METRICS, SCENARIOS
from arcl_tune.progress.display import format_duration
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.snapshot import Trial

BEST_SHOWN = 5
ERRORS_SHOWN = 5
ATTACKED_SHOWN = 20  # trials of a search; a sweep shows every cell
NOTES_SHOWN = 10
# A terminal has room for only these metrics beside the objectives.
_BESIDE_OBJECTIVES = ("clean_faa", "robust_faa", "clean_forgetting", "clean_learning")

Output = Iterator[str | Table]


def print_study(results: Results) -> None:
    """Print the study's state, scores and answer. A single run's table is its answer."""
    _print(_state(results), _scores(results), _attacks(results))
    _print_paragraphs(results, only_health=results.snapshot.study.spec.kind == "train")


def print_evaluation(results: Results) -> None:
    """Print the study's state and its scores under each further attack."""
    _print(_state(results), _attacks(results))
    _print_paragraphs(results, only_health=True)


def print_next_steps(results: Results) -> None:
    """Print the commands that a user is likely to run after a search, sweep or confirmation."""
    from arcl_tune.api.confirm import WINNER_FILE

    spec, inside = results.snapshot.study.spec, results.path.is_relative_to(Path.cwd())
    path = results.path.relative_to(Path.cwd()) if inside else results.path
    study = f"./{path}" if str(path).startswith("-") else str(path)
    steps = {
        "Browse the runs in MLflow.": ["ui", study],
        "Print one row per run.": ["export", study, "--format", "csv"],
    }
    if results.best and spec.kind == "search":
        steps["Retrain the best trials on fresh seeds, and test them."] = ["confirm", study]
    elif results.best:
        attack = ["evaluate", study, "--attack", "autoattack"]
        steps["Check the robust accuracy with a stronger attack."] = attack
    if spec.confirms:
        steps["Train the settings that the search chose."] = ["train", f"{study}/{WINNER_FILE}"]
    if (path / "report" / "index.html").exists():
        print(f"\nReport: {path / 'report' / 'index.html'}")
    print("\nNext:")
    if not results.is_complete:
        print("  # Run the same command again to retry the failed runs.")
    for purpose, arguments in steps.items():
        print(f"  # {purpose}\n  {shlex.join(['arcl-tune', *arguments])}")


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _print(*parts: Output) -> None:
    console = _console()
    for item in (item for part in parts for item in part):
        console.print(item, soft_wrap=isinstance(item, str))


def _print_paragraphs(results: Results, only_health: bool) -> None:
    if only_health:
        texts = [health_of(results.snapshot).summary()]
    else:  # the statistics take seconds to import
        from arcl_tune.analysis.answer import answer_of
        from arcl_tune.analysis.report.sections.answer import paragraphs
        from arcl_tune.analysis.study_stats import StudyStats

        texts = paragraphs(answer_of(StudyStats.of(StudyFolder(results.path), results.snapshot)))
    console = _console()
    for text in filter(None, texts):
        console.print(f"\n{text}", soft_wrap=not console.is_terminal)


def _state(results: Results) -> Output:
    snapshot, spec = results.snapshot, results.snapshot.study.spec
    counts = ", ".join(f"{count} {status}" for status, count in sorted(results.counts.items()))
    state = "complete"
    if not results.is_complete:
        share = snapshot.runs_done / snapshot.planned_runs
        state = f"{'running' if results.is_running else 'stopped'} at {int(100 * share)}%"
    compute = format_duration(sum(run.seconds for _, run in snapshot.distinct_runs))
    yield f"{spec.name}: {state}. Runs: {counts}. Training time: {compute}."
    if snapshot.study.trial_count < spec.trials:
        yield f"The space holds only {counted(snapshot.study.trial_count, 'different trial')}."
    if shared := len(snapshot.runs) - len(snapshot.distinct_runs):
        yield f"{shared} of the runs are the same as another cell's, and are trained only once."
    problems = [(trial, run) for trial, run in snapshot.distinct_runs if run.error]
    problems.sort(key=lambda pair: pair[1].status != "failed")
    errors = [f"trial {t.number}, seed {run.seed} {run.status}: {run.error}" for t, run in problems]
    yield from _first(errors, ERRORS_SHOWN)
    for trial, run in snapshot.runs:
        if results.is_running and run.started_at and run.status == "unfinished":
            yield f"  trial {trial.number}, seed {run.seed}: {int(100 * run.progress)}%"


def _scores(results: Results) -> Output:
    spec, trials, objectives = results.snapshot.study.spec, results.ranked, results.objectives
    if not trials:
        return
    if spec.kind == "train":
        (run,) = trials
        rows = [[n, *(_score(run, f"{spec.split}/{s}/{n}") for s in SCENARIOS)] for n in METRICS]
        yield _table([f"{spec.split} split, %"], SCENARIOS, rows)
        return
    prefix = objectives[0].rpartition("/")[0]
    if spec.kind == "sweep":
        tables = {f"Scores of each cell ({prefix})": ranking.in_file_order(results.snapshot)}
    elif len(objectives) == 1:
        tables = {f"Best trials by {objectives[0]}": trials[:BEST_SHOWN]}
    else:
        front = ranking.pareto_front(trials, objectives)
        tables = {f"Pareto front of {' and '.join(objectives)}": front}
    if spec.space and (best := ranking.best_per_value(trials, objectives, "buffer.size")):
        tables[f"Best trial at each buffer size, by {objectives[0]}"] = best
    metrics = list(dict.fromkeys(objectives + [f"{prefix}/{name}" for name in _BESIDE_OBJECTIVES]))
    short = (metric.removeprefix(f"{prefix}/").removeprefix("val/") for metric in metrics)
    headings = ["\n".join(name.rsplit("_", 1)) for name in short]
    for title, shown in tables.items():
        rows = [[*_names(spec, t), *(_score(t, metric) for metric in metrics)] for t in shown]
        yield f"\n{title}"
        yield _table(["trial", "settings"], headings, rows)
    over = "as mean ± standard deviation over" if len(spec.seeds) > 1 else "from"
    yield f"\nScores are in percent, {over} {counted(len(spec.seeds), 'seed')}."


def _attacks(results: Results) -> Output:
    snapshot, spec = results.snapshot, results.snapshot.study.spec
    is_sweep = spec.kind == "sweep"
    trials = ranking.in_file_order(snapshot) if is_sweep else results.ranked[:ATTACKED_SHOWN]
    headings = [f"{s}\n{name}" for s in SCENARIOS for name in ("PGD-20", "attack", "worst")]
    for attack in ATTACKS:
        if done := [t for t in trials if f"{spec.split}/class_il/{attack}_faa" in t.means]:
            images = f"the same {SPLIT_NAMES[spec.split]} images"
            yield f"\nFAA under {attack}, beside PGD-20 and the worst case on {images}"
            rows = [[*_names(spec, t), *_attack_scores(t, attack, spec.split)] for t in done]
            yield _table(["trial", "settings"], ["images", *headings], rows)
    signs, errors = [], []
    for trial, run in snapshot.distinct_runs:
        label = f"trial {trial.number}, seed {run.seed}"
        signs += [f"{label}, {sign}" for each in run.attacks.values() for sign in each.warnings]
        errors += [f"{label}, {name}: {error}" for name, error in run.attack_errors.items()]
    if signs:
        yield "\nSigns of masked gradients were found, so robust_faa may be too high."
        yield "Report the worst case for these runs:"
        yield from _first(signs, NOTES_SHOWN)
    if errors:
        yield "\nThese attacks failed:"
        yield from _first(errors, NOTES_SHOWN)


def _attack_scores(trial: Trial, attack: str, split: str) -> Iterator[str]:
    records = [run.attacks[attack] for run in trial.runs]
    yield str(records[0].images)
    for scenario in SCENARIOS:
        yield f"{fmean(record.pgd_faa[scenario] for record in records):.1f}"
        yield _score(trial, f"{split}/{scenario}/{attack}_faa")
        worst = trial.worst_under(attack, scenario)
        yield "" if worst is None else f"{worst:.1f}"


def _first(lines: list[str], most: int) -> Output:
    """The first lines, indented, and a count of the rest."""
    yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  'arcl-tune export' lists these and {len(lines) - most} more."


def _table(names: Sequence[str], numbers: Sequence[str], rows: list[list[str]]) -> Table:
    """A table whose columns of names are aligned left, and those of numbers right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for heading in (*names, *numbers):
        table.add_column(heading, justify="left" if heading in names else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _names(spec: StudySpec, trial: Trial) -> list[str]:
    return [str(trial.record.number), cell_name(spec, trial, "\n")]


def _score(trial: Trial, metric: str) -> str:
    if metric not in trial.means:
        return "-"
    spread = f"±{trial.spreads[metric]:.1f}" if trial.spreads else ""
    return f"{trial.means[metric]:.1f}{spread}"
