"""What a report on several studies claims, as the data that its `answer.json` holds."""

from typing import Literal

from pydantic import BaseModel

from arcl_tune.analysis.choices import Choice
from arcl_tune.analysis.cross_study.pairs import Test
from arcl_tune.analysis.cross_study.protocols import Protocol
from arcl_tune.analysis.differences import Differences
from arcl_tune.analysis.estimates import Interval, Spread, Verdict
from arcl_tune.analysis.health import Health
from arcl_tune.config.keys import Values
from arcl_tune.study.store.records import Status

NoWinner = Literal["no finished trial", "no feasible trial", "no confirmed trial"]


class StudyClaim(BaseModel):
    """One of the studies, and how far it has come."""

    name: str
    kind: Literal["search", "sweep", "confirmation", "train"]
    seeds: list[int]
    is_complete: bool
    finished_trials: int
    planned_trials: int
    chosen_early: tuple[int, int] | None  # a confirmation's search: finished and planned trials
    without_winner: list[tuple[str | None, NoWinner]]  # the variants that have no row
    records_code: bool  # whether every finished run says which code trained it
    health: Health


class ProtocolClaim(BaseModel):
    """The rows whose scores measure the same thing."""

    number: int
    protocol: Protocol
    studies: list[str]
    objective: str  # the metric of its verdicts
    leading_rows: list[int]  # each study's, as in its own report
    omits_pairs: bool  # because there were too many


class RowClaim(BaseModel):
    """A sweep's cell or a search's winner, with its scores over the seeds."""

    row: int
    study: str
    cell: str
    trial: int
    params: Values
    status: Status
    protocol: int
    seeds: list[int]
    is_optimistic: bool  # a search's winner, which was chosen by these very scores
    best_of: int | None  # the finished trials of that search
    choice: Choice | None  # in a confirmation: how its search chose the trial
    shares_runs_with: int | None  # an earlier row
    scores: dict[str, Spread]
    attack_images: dict[str, int]


class GapClaim(BaseModel):
    """One row's scores minus another's. They differ if and only if `difference` excludes 0."""

    name: str
    row: int
    against: int
    protocol: int
    test: Test
    paired_seeds: list[int]
    objective: str
    difference: Interval
    verdict: Verdict | Literal["untested"]
    by_metric: dict[str, Interval]
    attack_images: dict[str, int]  # of the attacks that both sides had on the same images
    settings: Differences


class CrossStudyAnswer(BaseModel):
    """All the claims of a report on several studies."""

    studies: list[StudyClaim]
    protocols: list[ProtocolClaim]
    rows: list[RowClaim]
    comparisons: list[GapClaim]
    confidence: float  # of the comparisons' intervals

    def row(self, number: int) -> RowClaim:
        return self.rows[number - 1]
