"""A sweep's scores, as in the papers' tables and beside their figures."""

from collections.abc import Iterator

from arcl_tune.analysis.comparisons import cell_name
from arcl_tune.analysis.estimates import spread
from arcl_tune.analysis.published import published_for, side_by_side
from arcl_tune.analysis.report.blocks import PageSection, Table, TableValue
from arcl_tune.analysis.report.sections.contrasts import settings_table
from arcl_tune.analysis.report.words import SCENARIO_NAMES, metric_name, on_all_images
from arcl_tune.analysis.study_stats import StudyStats


def section(evidence: StudyStats) -> PageSection:
    if evidence.is_search or not evidence.ranked:
        return PageSection("Cells")
    parts = (_results, _published)
    return PageSection("Cells", [block for part in parts for block in part(evidence)])


def _results(evidence: StudyStats) -> Iterator[Table]:
    spec = evidence.spec
    names = [
        "balanced_faa",
        "clean_faa",
        "robust_faa",
        *evidence.strong_scores,
        "clean_forgetting",
        "robust_forgetting",
        "clean_learning",
    ]
    for scenario, title in SCENARIO_NAMES.items():
        metrics = [f"{spec.split}/{scenario}/{name}" for name in names]
        rows: list[list[TableValue]] = []
        for trial in evidence.trials:
            state = "" if trial.status == "finished" else f" ({trial.status})"
            rows.append(
                [cell_name(spec, trial) + state, *(on_all_images(trial, m) for m in metrics)]
            )
        columns = ["cell", *(metric_name(m, scenario) for m in metrics)]
        caption = (
            f"{title[0].upper()}{title[1:]}, in percent, as mean ± standard deviation over seeds. "
            "Robust means under PGD-20, and learning is the accuracy on each task right after "
            "training it."
        )
        yield Table(f"results_{scenario}", caption, columns, rows)


def _published(evidence: StudyStats) -> Iterator[Table]:
    rows: list[list[TableValue]] = []
    settings = []
    for trial in evidence.trials:
        if trial.status == "finished" and (paper := published_for(trial)):
            name = cell_name(evidence.spec, trial)
            rows += [
                [name, metric_name(metric), spread(ours), theirs, paper.source]
                for metric, ours, theirs in side_by_side(trial, paper)
            ]
            settings.append((f"{name} vs {paper.source}", paper.differences_from(trial)))
    caption = (
        "The cells that have the published protocol, beside its figures. Mean peak accuracy is "
        "FAA + forgetting × (T − 1) / T for T tasks: how well each task was known at its best."
    )
    if rows:
        yield Table("published", caption, ["cell", "metric", "here", "published", "source"], rows)
        yield settings_table("published", settings)
