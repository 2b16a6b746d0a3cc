"""Tables of scores: a sweep's cells, the published figures, and attacks on some of the images."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from statistics import fmean

from arcl_tune.analysis.attack_sets import in_worst_faa, others_in_worst_case
from arcl_tune.analysis.choices import choices_of
from arcl_tune.analysis.estimates import spread, spread_of
from arcl_tune.analysis.leaders import Leaders
from arcl_tune.analysis.published import published_for, side_by_side
from arcl_tune.analysis.report import worst_cases
from arcl_tune.analysis.report.blocks import Label, Table, TableRows, settings_table
from arcl_tune.analysis.report.labels import cell_label, metric_heading, with_notes
from arcl_tune.analysis.report.paper_table import bold_caption, score_on_all_images
from arcl_tune.analysis.report.sections import choices
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import SCENARIO_NAMES, metric_name
from arcl_tune.metrics import ATTACKS, SCENARIOS, table_columns
from arcl_tune.study.store.snapshot import Trial


def blocks(stats: StudyStats) -> Iterator[Table]:
    if stats.ranked and not stats.is_search:
        yield from _results(stats)
        yield from _published(stats)


def names(stats: StudyStats, trials: Sequence[Trial], without: Collection[str] = ()) -> list[Label]:
    """Each cell's name, with what a reader must know of it, and `without` these settings."""
    chosen = {each.name: each for each in choices_of(stats.snapshot)}
    in_full = [cell_label(stats.spec, trial).printed for trial in trials]
    uses, found = Counter(in_full), []
    for trial, name in zip(trials, in_full, strict=True):
        notes: list[str] = [] if trial.status == "finished" else [trial.status]
        notes += choices.notes(chosen.get(trial.record.variant or ""))
        label = cell_label(stats.spec, trial, without)
        if uses[name] > 1 and trial.record.variant:  # variants with the same settings
            label = Label(label, f"{label.printed} ({trial.record.variant})")
        found.append(with_notes(label, notes))
    return found


def score_rows(
    stats: StudyStats,
    trials: Sequence[Trial],
    metrics: Sequence[str],
    leaders: Leaders | None = None,
) -> TableRows:
    """Each cell's name and its scores. Those of the `leaders` are bold."""
    return [
        [name, *(score_on_all_images(trial, metric, leaders) for metric in metrics)]
        for name, trial in zip(names(stats, trials), trials, strict=True)
    ]


def _results(stats: StudyStats) -> Iterator[Table]:
    spec = stats.spec
    bounded = (metric for trial in spec.confirmed.values() for metric in trial.constraints)
    shown = table_columns([*spec.objectives, *bounded])
    after_robust = shown.index("robust_faa") + 1
    shown[after_robust:after_robust] = stats.strong_scores
    other_settings = list(choices.other_settings(choices_of(stats.snapshot)))
    leaders = Leaders.of_study(stats)
    remarks = [*other_settings, bold_caption(leaders, stats.trials)]
    for scenario, title in SCENARIO_NAMES.items():
        metrics = [f"{spec.split}/{scenario}/{name}" for name in shown]
        rows = score_rows(stats, stats.trials, metrics, leaders)
        columns = ["cell", *(metric_heading(m, scenario) for m in metrics)]
        caption = (
            f"The {title} scores of each cell, in percent, as mean ± standard deviation over "
            "seeds. Robust scores are measured under PGD-20. Learning is the accuracy on each task "
            "right after training on it."
        )
        caption = " ".join(filter(None, [caption, *remarks]))
        table = Table(f"results_{scenario}", caption, columns, rows)
        yield worst_cases.apart(table, list(map(in_worst_faa, stats.trials)))


def _published(stats: StudyStats) -> Iterator[Table]:
    rows: TableRows = []
    settings = []
    for trial in stats.trials:
        if trial.status == "finished" and (paper := published_for(trial)):
            name = cell_label(stats.spec, trial)
            for metric, ours, theirs in side_by_side(trial, paper):
                rows.append([name, metric_name(metric), spread(ours), theirs, paper.source])
            settings.append((f"{name} vs {paper.source}", paper.differences_from(trial)))
    caption = (
        "The cells that follow a published protocol, beside the published scores. Mean peak "
        "accuracy shows how well each task was known at its best. For T tasks it is "
        "FAA + forgetting × (T − 1) / T."
    )
    if rows:
        columns = ["cell", "metric", "here", "published", "source"]
        yield Table("published", caption, columns, rows, digits=2)  # as the papers print them
        yield settings_table("published", settings)


def partial_attacks(stats: StudyStats) -> Iterator[Table]:
    rows: TableRows = []
    others = []
    for attack, scenario, trial in itertools.product(ATTACKS, SCENARIOS, stats.trials):
        metric = f"{stats.spec.split}/{scenario}/{attack}_faa"
        if metric in trial.means and not (done := trial.runs[0].attacks[attack]).is_on_every_image:
            named = cell_label(stats.spec, trial), metric_name(metric).removesuffix(" FAA")
            pgd = fmean(run.attacks[attack].pgd_faa[scenario] for run in trial.runs)
            worst = trial.worst_under(attack, scenario)
            rows.append([*named, done.images, pgd, spread_of(trial, metric), worst])
            others.append(others_in_worst_case(trial, attack))
    caption = (
        "FAA in percent, as means over seeds. The scores in a row were measured on the same "
        "images. Compare them with each other, but not with robust FAA on all images."
    )
    if rows:
        columns = ["trial", "attack", "images", "PGD-20", "this attack", "worst case"]
        yield worst_cases.with_other_attacks(Table("attacks", caption, columns, rows), others)
