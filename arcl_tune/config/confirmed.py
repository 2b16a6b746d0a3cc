"""What a confirmation stores about the search that chose its trials, so that it can move alone."""

from typing import Any

from pydantic import Field

from arcl_tune.config.keys import Values
from arcl_tune.config.section import Section


class Tuning(Section):
    """How much search one variant has had, and what it found."""

    objective: str  # the search's first, on the validation split
    preset: str
    seeds: int
    planned_trials: int
    trials: dict[str, int]  # those tried, by outcome: a status, "infeasible" or "dropped"
    runs: int  # those trained to an end, in all of these trials
    ownerless_trials: int = 0  # dropped trials of the search that belong to none of its variants
    winner: int | None
    is_exhaustive: bool  # whether every point of its space was tried
    # The best feasible mean after each trial that the search covers; None until there is one.
    best_so_far: list[float | None]

    @property
    def tried(self) -> int:
        return sum(self.trials.values())


class ConfirmedTrial(Section):
    """The trial that one variant of a confirmation retrains.

    Each variant of the search has a record under its own name, with its `tuning`. If its winner
    is not retrained, or it has none, that record has no `number` and the confirmation has no cell.
    """

    number: int | None  # in the search
    variant: str | None = None  # its variant there, if the search has variants
    params: Values = Field(default_factory=dict)  # its searched values
    rank: int | None = None  # among its variant's feasible trials, from 1
    is_picked: bool = False  # by the user, with --trial
    is_feasible: bool = True  # on the validation split
    constraints: dict[str, dict[str, float]] = Field(default_factory=dict)  # the search's bounds
    changed_code: bool = False  # whether the code has changed since the search trained it
    # What --set changed: each setting's value in the search, and in the confirmation.
    changed_settings: dict[str, tuple[Any, Any]] = Field(default_factory=dict)
    tuning: Tuning | None = None


def on_test_split(metric: str) -> str:
    """The name that a search's metric has in its confirmation."""
    return metric.replace("val/", "test/")
