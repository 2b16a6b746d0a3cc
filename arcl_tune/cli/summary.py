"""What the commands print about a study: its state, its scores and the next steps."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import compress, groupby
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from arcl_tune.analysis import ranking
from arcl_tune.analysis.attack_sets import others_in_worst_case
from arcl_tune.analysis.choices import feasibility
from arcl_tune.analysis.health import health_of
from arcl_tune.analysis.results import Results
from arcl_tune.analysis.variants import VariantRow, variant_rows
from arcl_tune.analysis.words import SPLIT_NAMES, attack_name, cell_name, eps_text, listed
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.threats import NORM_LABELS
from arcl_tune.metrics import ATTACKS, METRICS, SCENARIOS
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import RunRecord, TrialRecord
from arcl_tune.study.store.run_log import with_whereabouts
from arcl_tune.study.store.snapshot import Snapshot, Trial
from arcl_tune.text import counted, format_duration

if TYPE_CHECKING:
    from arcl_tune.analysis.report import blocks

BEST_SHOWN = 5
INFEASIBLE_SHOWN = 3
ERRORS_SHOWN = 5
ATTACKED_SHOWN = 20  # trials of a search; a sweep shows every cell
NOTES_SHOWN = 10
# A terminal has room for only these metrics beside the objectives.
_BESIDE_OBJECTIVES = ("clean_faa", "robust_faa", "clean_forgetting", "clean_learning")
_BESIDE_VARIANTS = ("clean_faa", "robust_faa")

_PLACES = ("task", "epoch", "step")

Output = Iterator[str | Table]


class _Error(NamedTuple):
    trial: TrialRecord
    run: RunRecord
    what: str  # follows the run's name
    text: str


def print_study(results: Results) -> None:
    """Print the study's state, scores and answer. A single run's table is its answer."""
    _print(_state(results))
    if results.snapshot.study.spec.kind == "train":
        _print(_scores(results), _attacks(results), _health(results))
    else:
        _print_answer(results)


def print_evaluation(results: Results) -> None:
    """Print the study's state and its scores under each further attack."""
    _print(_state(results), _attacks(results), _health(results))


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
    if results.best and spec.kind == "search" and spec.variants:
        steps["Compare the variants on fresh seeds and the test split."] = [
            "confirm",
            study,
        ]
    elif results.best and spec.kind == "search":
        steps["Retrain the best trials on fresh seeds, and test them."] = ["confirm", study]
    elif results.ranked:
        attack = ["evaluate", study, "--attack", "autoattack"]
        steps["Check the robust accuracy with a stronger attack."] = attack
    if ranking.confirms_variants(spec):
        steps["Train each method with its chosen settings."] = ["sweep", f"{study}/{WINNER_FILE}"]
    elif spec.confirms:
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


def _health(results: Results) -> Output:
    if text := health_of(results.snapshot).summary():
        yield f"\n{text}"


def _print_answer(results: Results) -> None:
    # The statistics take seconds to import.
    from arcl_tune.analysis.answer import shared_answer
    from arcl_tune.analysis.report.blocks import Code
    from arcl_tune.analysis.report.sections import answer, methods
    from arcl_tune.analysis.study_stats import StudyStats

    claims = shared_answer(StudyStats.of(StudyFolder(results.path), results.snapshot))
    scores = _report_table(methods.table(claims.methods)) if claims.methods else _scores(results)
    _print(scores, _attacks(results))
    console = _console()
    for text in answer.paragraphs(claims):
        console.print(f"\n{text}", soft_wrap=isinstance(text, Code) or not console.is_terminal)


def _report_table(table: "blocks.Table") -> Output:
    """A table of the report, narrowed for a terminal."""
    from arcl_tune.analysis.report.blocks import cell_text

    is_number, rows = [not is_text for is_text in table.is_text], []
    for row in table.rows:
        cells = [cell_text(value, table.digits) for value in row]
        name, *notes = compress(cells, table.is_text)
        numbers = (text.replace(" ± ", "±") or "-" for text in compress(cells, is_number))
        rows.append([_above(name, notes), *numbers])
    headings = ["\n".join(column.rsplit(" ", 1)) for column in compress(table.columns, is_number)]
    yield from ("", _table(table.columns[:1], headings, rows), f"\n{table.caption}")


def _state(results: Results) -> Output:
    snapshot, spec = results.snapshot, results.snapshot.study.spec
    counts = ", ".join(f"{count} {status}" for status, count in sorted(results.counts.items()))
    state = "complete"
    if not results.is_complete:
        share = snapshot.runs_done / snapshot.planned_runs
        state = f"{'running' if results.is_running else 'stopped'} at {int(100 * share)}%"
    compute = format_duration(sum(run.seconds for _, run in snapshot.distinct_runs))
    yield f"{spec.name}: {state}. Runs: {counts}. Training time: {compute}."
    if taken := sum(bool(run.reused_from) for _, run in snapshot.distinct_runs):
        yield f"That time includes {counted(taken, 'run')} taken from other studies."
    if takers := sum(bool(run.first_task_from) for _, run in snapshot.distinct_runs):
        yield f"{counted(takers, 'run')} took the first task from another run, so it counts once."
    if snapshot.study.trial_count < spec.trials and not spec.variants:
        yield f"The space holds only {counted(snapshot.study.trial_count, 'different trial')}."
    if shared := len(snapshot.runs) - len(snapshot.distinct_runs):
        other = "trial" if spec.kind == "search" else "cell"
        yield f"{shared} of the runs are the same as another {other}'s, and are trained only once."
    problems = [(trial, run) for trial, run in snapshot.distinct_runs if run.error]
    problems.sort(key=lambda pair: pair[1].status != "failed")
    errors = [_Error(trial, run, f" {run.status}", run.error or "") for trial, run in problems]
    yield from _errors(results, errors, ERRORS_SHOWN)
    yield from _running(results)


def _errors(results: Results, errors: list[_Error], most: int) -> Output:
    folder, lines = StudyFolder(results.path), []
    for number, (trial, run, what, text) in enumerate(errors):
        if number < most:  # the others are only counted
            text = with_whereabouts(text, folder.run_folder(trial, run.seed), run)
        lines.append(f"trial {trial.number}, seed {run.seed}{what}: {text}")
    yield from _first(lines, most)


def _running(results: Results) -> Output:
    """A table of the runs that have a worker. Those that have been still the longest come last."""
    rows = [
        [
            *(str(run[key]) for key in ("trial", "seed", "node", "stage")),
            *(f"{run[k]}/{run[f'{k}s']}" if run[f"{k}s"] else "-" for k in _PLACES),
            "-" if run["loss"] is None else f"{run['loss']:.4g}",
            f"{format_duration(run['idle_seconds'])} ago",
        ]
        for run in sorted(results.running, key=lambda run: run["idle_seconds"] // 60)
    ]
    if rows:
        yield f"\n{counted(len(rows), 'run')} under way"
        yield _table(["trial", "seed", "node", "stage"], [*_PLACES, "loss", "last moved"], rows)


def _scores(results: Results) -> Output:
    spec, trials, objectives = results.snapshot.study.spec, results.ranked, results.objectives
    infeasible = ranking.infeasible(results.snapshot)
    if not (trials or infeasible):
        return
    if spec.kind == "train":
        (run,) = trials
        rows = [[n, *(_score(run, f"{spec.split}/{s}/{n}") for s in SCENARIOS)] for n in METRICS]
        yield _table([f"{spec.split} split, %"], SCENARIOS, rows)
        return
    prefix = objectives[0].rpartition("/")[0]
    has_variants = spec.kind == "search" and bool(spec.variants)
    beside = _BESIDE_VARIANTS if has_variants else _BESIDE_OBJECTIVES
    named = [*objectives, *spec.constraints, *(f"{prefix}/{name}" for name in beside)]
    metrics = list(dict.fromkeys(named))
    short = (metric.removeprefix(f"{prefix}/").removeprefix("val/") for metric in metrics)
    headings = ["\n".join(name.rsplit("_", 1)) for name in short]
    if has_variants:
        yield f"\nBest trial of each variant by {objectives[0]}"
        rows = [_variant(row, metrics) for row in variant_rows(results.snapshot)]
        yield _table(["variant and settings"], ["best\ntrial", "finished\ntrials", *headings], rows)
    for title, shown in _lists_of_trials(results):
        if rows := [[*_names(spec, t), *(_score(t, metric) for metric in metrics)] for t in shown]:
            yield f"\n{title}"
            yield _table(["trial", "settings"], headings, rows)
    over = "as mean ± standard deviation over" if len(spec.seeds) > 1 else "from"
    yield f"\nScores are in percent, {over} {counted(len(spec.seeds), 'seed')}."


def _lists_of_trials(results: Results) -> Iterator[tuple[str, list[Trial]]]:
    """The title and the trials of each table of scores."""
    snapshot, spec, objectives = results.snapshot, results.snapshot.study.spec, results.objectives
    if spec.kind == "sweep":
        title = f"Scores of each cell ({objectives[0].rpartition('/')[0]})"
        yield title, ranking.in_file_order(snapshot)
        return
    if not spec.variants:
        if len(objectives) == 1:
            yield f"Best trials by {objectives[0]}", results.ranked[:BEST_SHOWN]
        else:
            front = ranking.pareto_front(results.ranked, objectives)
            yield f"Pareto front of {' and '.join(objectives)}", front
        title = "Infeasible trials that are nearest to the constraints"
        yield title, ranking.infeasible(snapshot)[:INFEASIBLE_SHOWN]
    for variant, part in snapshot.searches().items():
        best = ranking.best_per_value(ranking.contenders(part), objectives, "buffer.size")
        whose = f" of {variant}" if variant else ""
        yield f"Best trial{whose} at each buffer size, by {objectives[0]}", best


def _variant(row: VariantRow, metrics: list[str]) -> list[str]:
    number = str(row.best.record.number) if row.best else "-"
    scores = (_score(row.best, metric) if row.best else "-" for metric in metrics)
    return [_above(row.name, [row.settings]), number, row.trials, *scores]


def _above(name: str, notes: Sequence[str]) -> str:
    """A name with its settings and notes below it, since columns for them would be too wide."""
    return "\n  ".join([name, *(part for note in notes if note for part in note.split(", "))])


def _attacks(results: Results) -> Output:
    snapshot, spec = results.snapshot, results.snapshot.study.spec
    is_sweep = spec.kind == "sweep"
    trials = results.ranked + ranking.infeasible(snapshot)
    if is_sweep:
        trials = ranking.in_file_order(snapshot)
    headings = [f"{s}\n{name}" for s in SCENARIOS for name in ("PGD-20", "attack", "worst")]
    for attack in ATTACKS:
        if done := [t for t in trials if f"{spec.split}/class_il/{attack}_faa" in t.means]:
            done = done if is_sweep else done[:ATTACKED_SHOWN]
            images = f"the same {SPLIT_NAMES[spec.split]} images"
            yield f"\nFAA under {attack}, beside PGD-20 and the worst case on {images}"
            rows = [[*_names(spec, t), *_attack_scores(t, attack, spec.split)] for t in done]
            yield _table(["trial", "settings"], ["images", *headings], rows)
            yield from _other_attacks(done, attack)
    if any(run.every_attack for _, run in snapshot.distinct_runs):
        yield from _robustness(snapshot)
    signs, errors = [], []
    for trial, run in snapshot.distinct_runs:
        label = f"trial {trial.number}, seed {run.seed}"
        signs += [f"{label}, {sign}" for each in run.attacks.values() for sign in each.warnings]
        errors += [_Error(trial, run, f", {key}", text) for key, text in run.attack_errors.items()]
    if signs:
        yield "\nSigns of masked gradients were found, so robust_faa may be too high."
        yield "Report the worst case for these runs:"
        yield from _first(signs, NOTES_SHOWN)
    if errors:
        yield "\nThese attacks failed:"
        yield from _errors(results, errors, NOTES_SHOWN)


def _robustness(snapshot: Snapshot) -> Output:
    """A table of FAA against ε for each attack, norm and set of images."""
    from arcl_tune.analysis.robustness_curves import robustness_curves  # it imports SciPy

    spec, trials = snapshot.study.spec, {trial.record.number: trial for trial in snapshot.trials}
    for series, group in groupby(robustness_curves(snapshot), lambda curve: curve.series):
        curves, rows = list(group), []
        for curve in curves if spec.kind == "sweep" else curves[:ATTACKED_SHOWN]:
            radii = (eps_text(point.eps) for point in curve.points)
            scores = (
                [_spread(p.faa[s].mean, p.faa[s].sd) for p in curve.points] for s in SCENARIOS
            )
            rows.append([*_names(spec, trials[curve.trial]), *map("\n".join, (radii, *scores))])
        yield (
            f"\nFAA under {attack_name(series.attack, series.steps)} in the "
            f"{NORM_LABELS[series.norm]} norm, on {series.images} {SPLIT_NAMES[spec.split]} images"
        )
        yield _table(["trial", "settings"], ["ε", *SCENARIOS], rows)


def _other_attacks(trials: list[Trial], attack: str) -> Output:
    """Which of these trials' worst cases cover more than this attack and PGD-20."""
    groups: dict[str, list[str]] = {}
    for trial in trials:
        others = listed(others_in_worst_case(trial, attack), len(trial.runs[0].attacks))
        groups.setdefault(others, []).append(f"trial {trial.record.number}")
    for others, names in groups.items():
        if others:
            yield f"The worst case also covers {others} for {listed(names, len(names))}."
    if len(groups) > 1:
        yield "Compare worst cases only if they cover the same attacks."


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
    mark = "\n(infeasible)" if feasibility(spec, trial) is False else ""
    return [str(trial.record.number), cell_name(spec, trial, "\n") + mark]


def _score(trial: Trial, metric: str) -> str:
    if metric not in trial.means:
        return "-"
    return _spread(trial.means[metric], trial.spreads.get(metric))


def _spread(mean: float, sd: float | None) -> str:
    return f"{mean:.1f}" + ("" if sd is None else f"±{sd:.1f}")
