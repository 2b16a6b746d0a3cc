"""The main table of one study: a search's best trials, a sweep's cells, or the methods."""

from collections.abc import Iterator, Sequence

from arcl_tune.analysis import ranking
from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.leaders import Leaders, by_conditions
from arcl_tune.analysis.metric_choice import usual_metrics
from arcl_tune.analysis.report import labels
from arcl_tune.analysis.report.blocks import Table, TableRows
from arcl_tune.analysis.report.paper_table import Blocks, main_table
from arcl_tune.analysis.report.sections import cells, choices, methods
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import listed, metric_name
from arcl_tune.study.store.snapshot import Trial
from arcl_tune.text import counted

_TRIALS_SHOWN = 10


def blocks(stats: StudyStats, claims: Answer, metrics: Sequence[str] = ()) -> Iterator[Table]:
    """The table, once a trial can win. `metrics` are the user's choice, each as SCENARIO/NAME."""
    if not stats.ranked:
        return
    spec = stats.spec
    bounded = (metric for trial in spec.confirmed.values() for metric in trial.constraints)
    asked_for = [*spec.objectives, *spec.constraints, *bounded]
    if not stats.is_search:
        yield _of_cells(stats, claims, metrics or usual_metrics(stats.finished, asked_for))
    elif stats.variants:
        trials = _winners(stats)
        yield _of_variants(stats, trials, metrics or usual_metrics(trials, asked_for))
    else:
        contests = _contests(stats)
        trials = [t for ranked in contests for t in _best(ranked, spec.objectives, len(contests))]
        metrics = metrics or usual_metrics(trials, asked_for)
        yield _of_search(stats, trials, metrics, is_apart=len(contests) > 1)


def _of_cells(stats: StudyStats, claims: Answer, metrics: Sequence[str]) -> Table:
    opening = list(choices.other_settings(claims.choices))
    if claims.methods:
        tunings = claims.methods.tuning.items()
        opening = [methods.how_chosen(claims.methods)]
        if absent := [name for name, tuning in tunings if tuning.winner is None]:
            opening.append(f"The search has no winner for {listed(absent, len(absent))}.")
    elif claims.choices:
        opening.insert(0, "The trials were chosen beforehand, and retrained on fresh seeds.")
    found = Blocks.of(stats.trials)
    names: TableRows = [[name] for name in cells.names(stats, found.trials, found.keys)]
    leaders = Leaders.of_study(stats)
    return main_table(" ".join(opening), found, [labels.METHOD], names, metrics, leaders)


def _winners(stats: StudyStats) -> list[Trial]:
    numbers = (part.ranked[0].record.number for part in stats.variants.values() if part.ranked)
    return list(map(stats.snapshot.trial, numbers))


def _of_variants(stats: StudyStats, winners: list[Trial], metrics: Sequence[str]) -> Table:
    opening = (
        f"The best trial of each variant, by {metric_name(stats.spec.objectives[0])}. Its scores "
        "are optimistic, so the variants are not compared and nothing is bold."
    )
    if absent := [name for name, part in stats.variants.items() if not part.ranked]:
        opening += f" The search has no winner for {listed(absent, len(absent))}."
    found = Blocks.of(winners)
    names: TableRows = [[trial.record.variant] for trial in found.trials]
    return main_table(opening, found, [labels.METHOD], names, metrics, None)


def _contests(stats: StudyStats) -> list[list[Trial]]:
    """The ranked trials, apart for each set of conditions if the table has a row for each."""
    groups = by_conditions(trials := ranking.distinct(stats.ranked))
    return list(groups.values()) if len(groups) <= _TRIALS_SHOWN else [trials]


def _best(ranked: list[Trial], objectives: Sequence[str], contests: int) -> list[Trial]:
    """A contest's Pareto front, or its share of the rows."""
    if len(objectives) > 1:
        return ranking.pareto_front(ranked, objectives)
    return ranked[: _TRIALS_SHOWN // contests]


def _of_search(
    stats: StudyStats, trials: list[Trial], metrics: Sequence[str], is_apart: bool
) -> Table:
    found, objectives = Blocks.of(trials), stats.spec.objectives
    keys = [knob.key for knob in stats.knobs if knob.key not in found.keys]
    names: TableRows = []
    for trial in found.trials:
        params = trial.record.params
        values = (labels.setting_value(k, params[k]) if k in params else None for k in keys)
        names.append([trial.record.number, *values])
    headings = [labels.TRIAL, *(labels.setting_heading(key, stats.trials) for key in keys)]
    method, *others = {labels.method_name(trial.record.settings) for trial in stats.trials}
    which = "Pareto front" if len(objectives) > 1 else "best"
    among = counted(len(stats.ranked), "feasible trial" if stats.infeasible else "finished trial")
    apart = ", among those with the same data, threat and buffer size" if is_apart else ""
    opening = (
        f"The {which} of {among}{'' if others else f' of {method}'}, by "
        f"{listed(list(map(metric_name, objectives)))}{apart}. Chosen scores are optimistic."
    )
    if len(trials) < len(stats.ranked) > 1:
        opening += " The best mean of a column may be that of a trial that is not shown."
    return main_table(opening, found, headings, names, metrics, Leaders.of_study(stats))
