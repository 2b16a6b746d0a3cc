"""What a report on several studies says of each: its protocols, health and provenance."""

from collections.abc import Iterator
from dataclasses import replace

from arcl_tune.analysis.cross_study.claims import CrossStudyAnswer
from arcl_tune.analysis.cross_study.entries import Studies
from arcl_tune.analysis.report.blocks import Block, Table, TableRows, TableValue
from arcl_tune.analysis.report.sections import health, provenance
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import SPLIT_NAMES
from arcl_tune.config.threats import NORM_LABELS


def overview(answer: CrossStudyAnswer) -> Iterator[Table]:
    rows: TableRows = [
        [s.name, s.kind, ", ".join(map(str, s.seeds)), s.finished_trials, s.planned_trials]
        for s in answer.studies
    ]
    columns = ["study", "kind", "seeds", "finished trials", "planned trials"]
    yield Table("studies", "The studies in this report.", columns, rows)
    rows = []
    for claim in answer.protocols:
        each = claim.protocol
        data = [SPLIT_NAMES[each.split], each.data, each.data_digest, each.tasks, each.class_order]
        threat: list[TableValue] = [NORM_LABELS[each.norm], each.eps, each.eval_step_size]
        rows.append([claim.number, *data, *threat, ", ".join(claim.studies)])
    caption = (
        "What the scores measure. Two rows are compared only if they follow the same protocol. "
        "The digest stands for the training images and the scored images."
    )
    columns = ["protocol", "split", "data", "digest", "tasks", "class order", "norm", "ε"]
    if rows:
        yield Table("protocols", caption, [*columns, "step size", "studies"], rows, digits=4)


def health_blocks(studies: Studies) -> Iterator[Block]:
    """Each study's own Health section, with their tables joined."""
    joined: dict[str, Table] = {}
    for name, snapshot in studies.items():
        found = list(health.blocks(StudyStats(snapshot)))
        yield " ".join([f"{name}:", *(block for block in found if isinstance(block, str))])
        for table in (block for block in found if isinstance(block, Table)):
            earlier = joined[table.name].rows if table.name in joined else []
            rows = [*earlier, *([name, *row] for row in table.rows)]
            joined[table.name] = replace(table, columns=["study", *table.columns], rows=rows)
    yield from joined.values()


def provenance_blocks(studies: Studies) -> Iterator[Table]:
    """Each study's own table of provenance, with the studies that agree on one line."""
    facts: dict[TableValue, dict[TableValue, list[str]]] = {}
    for name, snapshot in studies.items():
        table = next(provenance.blocks(StudyStats(snapshot)))
        for item, value in table.rows:
            facts.setdefault(item, {}).setdefault(value, []).append(name)
    rows: TableRows = [
        [item, value, "all" if len(names) == len(studies) else ", ".join(names)]
        for item, values in facts.items()
        for value, names in values.items()
    ]
    yield replace(table, columns=[*table.columns, "studies"], rows=rows)
