"""A confirmation's cells as the search's trials: which is which, and how each was chosen.

Ask here, and never a cell's name: a search's variant may be named `baseline` or `trial_3`. This
module imports no statistics. All of it works for any confirmation, with or without variants.
"""

from collections import Counter
from typing import Any

from pydantic import BaseModel, computed_field

from arcl_tune.analysis import ranking
from arcl_tune.config.confirmed import ConfirmedTrial, on_test_split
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
    changed_settings: dict[str, tuple[Any, Any]]  # with --set: the search's value, and this one
    missed_constraints: list[MissedConstraint]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def label(self) -> str:
        """The cell's name for readers. A method's trial that is not its winner has its number."""
        is_named = self.method in (None, self.name)
        return self.name if is_named else f"{self.method} (trial {self.search_trial})"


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


def winning_cells(confirmation: Snapshot) -> dict[str | None, Trial | None]:
    """Each method's winner on validation, if it has finished. Without methods, it is under None.

    There, a leading pick takes the winner's place, unless it is infeasible.
    """
    spec, records = confirmation.study.spec, retrained(confirmation.study.spec)
    cells = {c.record.variant: c for c in confirmation.trials if c.status == "finished"}
    if ranking.confirms_variants(spec):
        return {name: cells.get(name) for name, each in spec.confirmed.items() if each.tuning}
    places = enumerate(records.items())
    names = [name for place, (name, r) in places if r.rank == 1 or (not place and r.is_feasible)]
    return {None: cells.get(names[0]) if names else None}


def feasibility(spec: StudySpec, trial: Trial) -> bool | None:
    """Whether a finished trial meets the constraints; None if it has none to meet.

    A confirmation's cell has the verdict of its search, on the validation split.
    """
    if record := spec.confirmed.get(trial.record.variant or ""):
        return record.is_feasible if record.constraints else None
    return trial.meets(spec.constraints) if spec.constraints and trial.means else None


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
            changed_settings=each.changed_settings,
            missed_constraints=_missed(each, cells[name].means if name in cells else {}),
        )
        for name, each in retrained(snapshot.study.spec).items()
        if each.number is not None
    ]


def _missed(record: ConfirmedTrial, means: dict[str, float]) -> list[MissedConstraint]:
    on_test = {on_test_split(m): Bounds(**each) for m, each in record.constraints.items()}
    return [
        MissedConstraint(metric=metric, required=str(bounds), mean=means[metric])
        for metric, bounds in on_test.items()
        if metric in means and bounds.excess(means[metric]) > 0
    ]
