"""The tables of differences between rows of several studies."""

from collections.abc import Iterator
from dataclasses import replace

from arcl_tune.analysis.cross_study.claims import CrossStudyAnswer, GapClaim
from arcl_tune.analysis.cross_study.pairs import FEW_ROWS
from arcl_tune.analysis.report.blocks import Block, Table, TableRows, TableValue, settings_table
from arcl_tune.analysis.report.cross_study.answer import how_tested
from arcl_tune.analysis.report.cross_study.scores import PROTOCOL_COLUMNS, protocol_cells
from arcl_tune.analysis.report.labels import metric_heading
from arcl_tune.analysis.study_stats import MAIN_METRICS
from arcl_tune.analysis.words import SCENARIO_NAMES, metric_name, percent

_NAME_COLUMNS = (*PROTOCOL_COLUMNS, "comparison")


def blocks(answer: CrossStudyAnswer) -> Iterator[Block]:
    if not answer.comparisons:
        return
    if any(protocol.omits_pairs for protocol in answer.protocols):
        yield (
            f"There are too many pairs to list. A study of more than {FEW_ROWS} rows is therefore "
            "represented by the row that leads its own report, and so is every study if that "
            "still gives too many. Cells of the same name are always compared."
        )
    yield _verdicts(answer)
    yield from (_by_metric(answer, scenario) for scenario in SCENARIO_NAMES)
    yield from _attacks(answer)
    settings = settings_table("differences", ((g.name, g.settings) for g in answer.comparisons))
    digests = " Weights and code are given by their digests, where both sides record them."
    yield replace(settings, caption=settings.caption + digests)


def _verdicts(answer: CrossStudyAnswer) -> Table:
    rows: TableRows = [
        [*_names(answer, g), metric_name(g.objective), g.difference, g.verdict, how_tested(g)]
        for g in answer.comparisons
    ]
    caption = (
        "The first row minus the second, in points. They differ if the "
        f"{percent(answer.confidence)} interval excludes 0. A paired gap uses only the seeds that "
        "both rows have. The intervals are corrected for comparing all pairs of a protocol's rows "
        "and of the trials that a winner was chosen from."
    )
    columns = [*_NAME_COLUMNS, "metric", "gap", "verdict", "test"]
    return Table("differences", caption, columns, rows)


def _names(answer: CrossStudyAnswer, gap: GapClaim) -> list[TableValue]:
    return [*protocol_cells(answer, gap.protocol), gap.name]


def _metric(gap: GapClaim, scenario: str, name: str) -> str:
    return f"{gap.objective.partition('/')[0]}/{scenario}/{name}"


def _by_metric(answer: CrossStudyAnswer, scenario: str) -> Table:
    gaps = answer.comparisons
    rows: TableRows = [
        [*_names(answer, g), *(g.by_metric.get(_metric(g, scenario, n)) for n in MAIN_METRICS)]
        for g in gaps
    ]
    labels = (metric_heading(_metric(gaps[0], scenario, name), scenario) for name in MAIN_METRICS)
    caption = f"The same comparisons for each {SCENARIO_NAMES[scenario]} score, by the same test."
    return Table(f"differences_{scenario}", caption, [*_NAME_COLUMNS, *labels], rows)


def _attacks(answer: CrossStudyAnswer) -> Iterator[Table]:
    rows: TableRows = []
    for gap in answer.comparisons:
        for attack, images in gap.attack_images.items():
            metrics = [_metric(gap, scenario, f"{attack}_faa") for scenario in SCENARIO_NAMES]
            name = metric_name(metrics[0], metrics[0].split("/")[1]).removesuffix(" FAA")
            rows.append([*_names(answer, gap), name, images, *map(gap.by_metric.get, metrics)])
    if rows:
        caption = "The gaps in FAA under the attacks that both rows had on the same images."
        columns = [*_NAME_COLUMNS, "attack", "images", *SCENARIO_NAMES.values()]
        yield Table("differences_attacks", caption, columns, rows)
