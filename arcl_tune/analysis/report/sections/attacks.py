"""Attacks that had only a part of the images."""

from statistics import fmean

from arcl_tune.analysis.comparisons import cell_name
from arcl_tune.analysis.report.blocks import PageSection, Table, TableValue
from arcl_tune.analysis.report.words import SCENARIO_NAMES, metric_name, spread_of
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.metrics import ATTACKS

_CAPTION = (
    "FAA in percent, as means over seeds. The scores of a row are on the same images, so compare "
    "them with each other, and not with robust FAA on all images."
)


def section(evidence: StudyStats) -> PageSection:
    rows: list[list[TableValue]] = []
    for attack in ATTACKS:
        for scenario in SCENARIO_NAMES:
            metric = f"{evidence.spec.split}/{scenario}/{attack}_faa"
            for trial in (trial for trial in evidence.trials if metric in trial.means):
                records = [run.attacks[attack] for run in trial.runs]
                if not records[0].is_on_every_image:
                    rows.append(
                        [
                            cell_name(evidence.spec, trial),
                            metric_name(metric).removesuffix(" FAA"),
                            records[0].images,
                            fmean(record.pgd_faa[scenario] for record in records),
                            spread_of(trial, metric),
                            trial.worst_under(attack, scenario),
                        ]
                    )
    columns = ["trial", "attack", "images", "PGD-20", "this attack", "worst case"]
    tables = [Table("attacks", _CAPTION, columns, rows)] if rows else []
    return PageSection("Attacks on a part of the images", tables)
