"""The table of methods in sentences and tables. The sentences need only the claims."""

from collections.abc import Iterator
from dataclasses import replace

from arcl_tune.analysis.leaders import Leaders
from arcl_tune.analysis.methods import MethodPair, Methods
from arcl_tune.analysis.report import worst_cases
from arcl_tune.analysis.report.blocks import (
    Table,
    TableRows,
    TableValue,
    cell_text,
    settings_table,
)
from arcl_tune.analysis.report.labels import chosen_settings, metric_heading
from arcl_tune.analysis.report.paper_table import bold_caption, score_on_all_images
from arcl_tune.analysis.report.sections import budgets, choices
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import SCENARIO_NAMES, eps_text, listed, metric_name, percent
from arcl_tune.config.threats import NORM_LABELS
from arcl_tune.text import counted

_MOST_LISTED = 10


def paragraphs(methods: Methods) -> list[str]:
    """The answer about the methods, for the page and the terminal."""
    found = [_scores(methods), *_missing(methods), *_gaps(methods)]
    found += [" ".join(budgets.sentences(methods.tuning)), *choices.caveats(methods.rows)]
    found += _other_preset(methods)
    if methods.replaced:
        found.append(
            f"Other settings of {listed(methods.replaced)} were scored on the test split before "
            "the search changed."
        )
    return list(filter(None, found))


def blocks(stats: StudyStats, methods: Methods | None) -> Iterator[Table]:
    """The table with each method's tuning, and then those of the differences."""
    if methods is None:
        return
    yield table(methods, stats)
    if methods.pairs:
        yield _differences(methods)
        yield settings_table("methods", ((_versus(p), p.settings) for p in methods.pairs))


def table(methods: Methods, stats: StudyStats | None = None) -> Table:
    """Each method's test scores, tuning budget and chosen settings.

    With `stats`, the leading scores are bold and the settings have their symbols.
    """
    cells = {cell.record.variant: cell for cell in stats.trials} if stats else {}
    leaders = Leaders.of_study(stats) if stats else None
    rows: TableRows = []
    attacks: list[list[str]] = []
    for method, tuning in methods.tuning.items():
        budget: list[TableValue] = [tuning.tried, tuning.runs, budgets.setbacks(tuning)]
        own = [row for row in methods.rows if row.method == method]
        for row in own:
            notes: list[str] = [row.status] if row.status != "finished" else []
            notes += choices.notes(row)
            cell = cells.get(row.name)
            settings = chosen_settings(row.params, cell) or "nothing to tune"
            scores = (
                score_on_all_images(cell, metric, leaders) if cell else row.scores.get(metric)
                for metric in methods.metrics
            )
            rows.append([row.label, *scores, *budget, settings, ", ".join(notes)])
            attacks.append(row.worst_over)
        if tuning.winner is None and not own:
            rows.append([method, *(None for _ in methods.metrics), *budget, "", "no winner"])
            attacks.append([])
    scenario = methods.objective.rpartition("/")[0]
    columns = ["method", *(metric_heading(metric, scenario) for metric in methods.metrics)]
    columns += ["tuning trials", "tuning runs", "among the trials", "chosen settings", "note"]
    empty = {heading for i, heading in enumerate(columns) if all(row[i] == "" for row in rows)}
    caption = f"{_caption(methods)} {bold_caption(leaders, list(cells.values()))}".strip()
    return worst_cases.apart(_without(Table("methods", caption, columns, rows), empty), attacks)


def how_chosen(methods: Methods) -> str:
    """A caption's sentences on how the methods were tuned."""
    chosen_by = metric_name(next(iter(methods.tuning.values())).objective)
    bounds = [f"{metric_name(metric)} {each}" for metric, each in methods.constraints.items()]
    among = f", among the trials with {listed(bounds, len(bounds))}" if bounds else ""
    text = f"The settings were chosen by {chosen_by} on the validation split{among}."
    return " ".join([text, *_other_preset(methods), *choices.other_settings(methods.rows)])


def _caption(methods: Methods) -> str:
    scenario = SCENARIO_NAMES[methods.objective.split("/")[1]]
    eps = " or ".join(map(eps_text, methods.eps))
    norm = " or ".join(NORM_LABELS[each] for each in methods.norms)
    return (
        f"Each method's {scenario} scores on the test split, in percent, as mean ± standard "
        f"deviation over {counted(methods.seeds, 'fresh seed')}. Robust scores are measured under "
        f"{norm} PGD-20 with ε = {eps}. {how_chosen(methods)}"
    )


def _other_preset(methods: Methods) -> Iterator[str]:
    if (tuned_on := next(iter(methods.tuning.values())).preset) != methods.preset:
        yield f"The methods were tuned on the preset {tuned_on}, not on {methods.preset}."


def _without(whole: Table, headings: set[str]) -> Table:
    kept = [i for i, heading in enumerate(whole.columns) if heading not in headings]
    rows = [[row[i] for i in kept] for row in whole.rows]
    return replace(whole, columns=[whole.columns[i] for i in kept], rows=rows)


def _differences(methods: Methods) -> Table:
    rows: TableRows = [
        [_versus(pair), *map(pair.differences.get, methods.metrics)] for pair in methods.pairs
    ]
    caption = (
        "The first method minus the second, in points, as the mean of per-seed differences. Two "
        f"methods differ if the {percent(methods.confidence)} interval excludes 0. The intervals "
        "of each column are corrected for comparing all pairs, and are wider where the seeds "
        "disagree on the gap."
    )
    columns = ["comparison", *map(metric_heading, methods.metrics)]
    return Table("methods_differences", caption, columns, rows)


def _versus(pair: MethodPair) -> str:
    return f"{pair.first} vs {pair.second}"


def _scores(methods: Methods) -> str:
    scored = [row for row in methods.rows if row.scores]
    if not scored:
        return ""
    scores = [f"{cell_text(row.scores[methods.objective], 1)} for {row.label}" for row in scored]
    return (
        f"On fresh seeds and the test split, {metric_name(methods.objective)} is "
        f"{listed(scores, _MOST_LISTED)}. The settings were chosen beforehand, on the validation "
        "split. Do not choose them again by these test scores, because the result would be "
        "optimistic."
    )


def _missing(methods: Methods) -> Iterator[str]:
    """Name every method that has no score, with the reason."""
    for row in methods.rows:
        if row.status == "unfinished":
            yield f"{row.label} has no score yet, because it has not finished on every seed."
        elif row.status != "finished":
            yield f"{row.label} has no score, because a run {row.status}."
    for method, tuning in methods.tuning.items():
        if tuning.winner is None:
            yield budgets.without_a_winner(method, tuning)
    shown = {row.method for row in methods.rows if row.rank == 1}
    winners = [method for method, tuning in methods.tuning.items() if tuning.winner is not None]
    if left := [method for method in winners if method not in shown]:
        yield (
            f"The table lacks the best trial of {listed(left, len(left))}. Run 'arcl-tune confirm' "
            "without --trial to add each method's winner."
        )


def _gaps(methods: Methods) -> Iterator[str]:
    """Which methods differ by more than seed noise."""
    if methods.seeds < 2 or not (total := len(methods.pairs)):
        return
    real = [pair for pair in methods.pairs if pair.verdict != "no detectable difference"]
    real.sort(key=lambda pair: -abs(pair.differences[methods.objective].mean))
    level = f"({percent(methods.confidence)} intervals, corrected for all pairs)"
    if real:
        text = f"The gap exceeds seed noise in {len(real)} of {counted(total, 'pair')} {level}. "
        text += " ".join(_win(methods, pair) for pair in real[:_MOST_LISTED])
        if len(real) > _MOST_LISTED:
            text += " The report's table methods_differences has the other pairs."
    else:
        text = f"No two methods differ by more than seed noise {level}."
    if len(real) < total:
        text += " A gap within seed noise does not prove that two methods are equal."
    yield text
    text = "The report's table methods_settings lists every setting in which two methods differ."
    if methods.unsearched:
        keys = listed(methods.unsearched, len(methods.unsearched))
        text = f"The methods also have different defaults for {keys}. {text}"
    yield text


def _win(methods: Methods, pair: MethodPair) -> str:
    gap = pair.differences[methods.objective]
    better, worse = (pair.first, pair.second)[:: 1 if pair.verdict == "better" else -1]
    return f"{better} beats {worse} by {abs(gap.mean):.1f} points."
