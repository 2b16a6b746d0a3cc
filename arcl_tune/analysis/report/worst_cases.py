"""Keep apart, in a table, the worst cases that were taken over different attacks."""

from collections.abc import Sequence
from dataclasses import replace

from arcl_tune.analysis.report.blocks import Label, Table, levels_of
from arcl_tune.analysis.words import attack_name, listed

_HEADING = "worst FAA"


def attacks_text(attacks: Sequence[str]) -> str:
    """What a worst case is taken over, such as 'PGD-20 and RayS'."""
    return listed(["PGD-20", *map(attack_name, attacks)], len(attacks) + 1)


def apart(table: Table, attacks: Sequence[Sequence[str]]) -> Table:
    """The table with a column of worst FAA for each set of attacks, given by row."""
    at = next((i for i, heading in enumerate(table.columns) if heading == _HEADING), None)
    if at is None:
        return table
    over = list(map(attacks_text, attacks))
    sets = list(dict.fromkeys(own for own, row in zip(over, table.rows, strict=True) if row[at]))
    if len(sets) < 2:
        remark = "".join(f" Worst FAA is the worst case over {each}." for each in sets)
        return replace(table, caption=table.caption + remark)
    *groups, last = levels_of(table.columns[at])
    names = ((f"{_HEADING} over {each}", [*groups, f"{last} over {each}"]) for each in sets)
    headings = [Label(name, f"{name} ↑", levels) for name, levels in names]
    rows = [
        [*row[:at], *(row[at] if own == each else None for each in sets), *row[at + 1 :]]
        for own, row in zip(over, table.rows, strict=True)
    ]
    remark = " The rows had different attacks, so compare worst cases only within a column."
    columns = [*table.columns[:at], *headings, *table.columns[at + 1 :]]
    return replace(table, caption=table.caption + remark, columns=columns, rows=rows)


def with_other_attacks(table: Table, others: Sequence[Sequence[str]]) -> Table:
    """A table with a row for each attack, and a last column if a worst case covers others too."""
    if not any(others):
        return table
    names = (", ".join(map(attack_name, each)) for each in others)
    return replace(
        table,
        caption=f"{table.caption} Compare worst cases only if they cover the same attacks.",
        columns=[*table.columns, "also in the worst case"],
        rows=[[*row, each] for row, each in zip(table.rows, names, strict=True)],
    )
