"""A confirmation's cells as the search's trials: which is which, and how each was chosen.

Ask here, and never a cell's name: a search's variant may be named `baseline` or `trial_3`. This
module imports no statistics. All of it works for any confirmation, with or without variants.
"""

from collections import Counter
from typing import Any

from pydantic import BaseModel

from arcl_tune.analysis import ranking
from arcl_tune.config.confirmed import ConfirmedTrial
from arcl_tune.config.spec import Bounds, StudySpec
from arcl_tune.study.store.snapshot import BASELINE, Snapshot, Trial


class MissedConstraint(BaseModel):
    """A constraint of the search that a cell's mean on the test split does not meet."""

    metric: str
    required: str  # such as "at least 40"
    mean: float


class Choice(BaseModel):
    """A cell of a confirmation, and the standing of its trial in the search."""

    name: str
    method: str | None  # the search's variant
    search_trial: int
    params: dict[str, Any]  # the searched values
    rank: int | None  # on the validation split, among the method's feasible trials
    is_picked: bool
    is_feasible: bool  # on the validation split
    changed_code: bool  # since the search trained it
    missed_constraints: list[MissedConstraint]


def retrained(spec: StudySpec) -> dict[str, ConfirmedTrial]:
    """The search's trials that a confirmation retrains, by the names of its variants."""
    if spec.confirmed:
        return {name: each for name, each in spec.confirmed.items() if each.number is not None}
    # Format 1 has only the names. Its first trial is the winner.
    names = [name for name in spec.variants if name != BASELINE] if spec.confirms else []
    return {
        name: ConfirmedTrial(number=int(name.removeprefix("trial_")), rank=None if place else 1)
        for place, name in enumerate(names)
    }


def cell_of(confirmation: Snapshot, number: int) -> Trial | None:
    """The cell that retrains the search's trial of this number."""
    names = [n for n, each in retrained(confirmation.study.spec).items() if each.number == number]
    return next((cell for cell in confirmation.trials if cell.record.variant in names), None)


def leading_cells(confirmation: Snapshot, top: int) -> list[Trial]:
    """The first `top` cells of each method, in the search's order and without the baseline."""
    records, found = retrained(confirmation.study.spec), []
    taken = Counter[str | None]()
    for cell in ranking.in_file_order(confirmation):
        if (record := records.get(cell.record.variant or "")) and taken[record.variant] < top:
            taken[record.variant] += 1
            found.append(cell)
    return found


def choices_of(snapshot: Snapshot) -> list[Choice]:
    """How each cell of a confirmation was chosen. The first leads. Empty for other studies."""
    cells = {cell.record.variant: cell for cell in snapshot.trials}
    return [
        Choice(
            name=name,
            method=each.variant,
            search_trial=each.number,
            **each.model_dump(include={"params", "rank", "is_picked", "is_feasible"}),
            changed_code=each.changed_code,
            missed_constraints=_missed(each, cells[name].means if name in cells else {}),
        )
        for name, each in retrained(snapshot.study.spec).items()
        if each.number is not None
    ]


def _missed(record: ConfirmedTrial, means: dict[str, float]) -> list[MissedConstraint]:
    on_test = {m.replace("val/", "test/"): Bounds(**each) for m, each in record.constraints.items()}
    return [
        MissedConstraint(metric=metric, required=str(bounds), mean=means[metric])
        for metric, bounds in on_test.items()
        if metric in means and bounds.excess(means[metric]) > 0
    ]
