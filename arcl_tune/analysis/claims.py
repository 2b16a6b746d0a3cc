"""What a report claims, as the data that `answer.json` holds."""

from typing import Any, Literal

from pydantic import BaseModel

from arcl_tune.analysis.choices import Choice
from arcl_tune.analysis.differences import Differences
from arcl_tune.analysis.estimates import Interval, Spread, Verdict
from arcl_tune.analysis.health import Health
from arcl_tune.analysis.knobs import Edge
from arcl_tune.analysis.methods import Methods
from arcl_tune.analysis.robustness_curves import RobustnessCurve
from arcl_tune.config.confirmed import Tuning
from arcl_tune.config.keys import Values
from arcl_tune.config.protocol import Split
from arcl_tune.config.space import Dimension
from arcl_tune.config.spec import Bounds, Kind

KnobVerdict = Literal["matters", "no detectable effect", "undecided"]
Reason = Literal[
    "close call",
    "confounded",
    "one seed",
    "too few trials",
    "pruned trials",
    "poor fit",
    "trials differ",
]
ChangeState = Literal["overtaken", "infeasible", "dropped", "unfinished"]
Limit = Literal["two seeds", "buffer is a cost", "quick preset", "different problems"]


class BoundClaim(BaseModel):
    """A trial's score on a constrained metric, against the bounds."""

    metric: str
    bounds: Bounds
    score: Spread
    margin: float  # the points to spare; negative if a bound is missed
    is_close: bool  # whether the margin is within seed noise of 0


class ScoreClaim(BaseModel):
    """A trial and its score over the seeds."""

    trial: int
    name: str  # of a sweep's cell, with those that share its runs
    params: Values
    score: Spread
    constraints: list[BoundClaim] = []


class Comparison(BaseModel):
    """One trial's score minus another's. They differ if and only if the interval excludes 0."""

    name: str
    trial: int
    against: int
    verdict: Verdict
    difference: Interval
    more_seeds: int | None
    settings: Differences


class KnobClaim(BaseModel):
    """Whether a searched setting matters, and its fitted curve."""

    verdict: KnobVerdict
    reason: Reason | None = None  # why it is undecided
    p_value: float | None = None
    more_seeds: int | None = None
    span: float | None = None
    best: Any = None
    is_continuous: bool = False
    edge: str | None = None  # the end of its range at which the best trial lies, if it matters
    values: list[Any] = []  # those near a trial
    means: list[float] = []
    lows: list[float] = []
    highs: list[float] = []


class Confirmed(BaseModel):
    """The best trial, retrained on fresh seeds and scored on the test split."""

    study: str
    score: Spread
    settings: Differences  # from the trial as it was searched
    against_baseline: Comparison | None
    constraints: list[BoundClaim] = []  # on the test split
    has_other_code: bool = False  # than the trial's runs in the search


class Change(BaseModel):
    """How a search has moved on from a trial that a confirmation holds as a winner or a pick."""

    variant: str | None
    trial: int
    state: ChangeState
    best: int | None  # the search's best trial now


class WiderRange(BaseModel):
    """A wider range or list for a setting whose best value is at an end."""

    edges: list[Edge]
    variants: list[str]  # those whose best trial is at an end
    dimension: Dimension
    line: str  # for the study file's space
    is_checked: bool  # against the setting's bounds, which only a plug-in knows for its own


class Widening(BaseModel):
    """What to change in the study file, to search beyond the ends at which the best trials lie."""

    space: dict[str, WiderRange]
    trials: int  # the value that `trials` then needs
    raises_trials: bool


class UntriedEnd(BaseModel):
    """A part of a setting's range that lies beyond the best trial, and has no trial."""

    variant: str | None
    key: str
    edge: Edge
    value: Any  # the best trial's


class Conclusion(BaseModel):
    """The claims about one objective."""

    objective: str
    best: ScoreClaim | None = None  # in a confirmation, the search's winner
    confirmations: list[Confirmed] = []
    confidence: float | None = None  # of the comparisons' intervals
    resolution: float | None = None  # the points that one scored image is worth
    ranking: list[ScoreClaim] = []
    infeasible: list[ScoreClaim] = []  # the nearest to meeting the constraints first
    against_best: list[Comparison] = []
    against_baseline: list[Comparison] = []
    tied_values: dict[str, list[Any]] = {}  # of each knob, in the trials not behind the best
    knobs: dict[str, KnobClaim] = {}
    knobs_error_rate: float | None = None
    fitted_trials: int | None = None
    fits_poorly: bool = False


class Answer(Conclusion):
    """All the claims of a report. Those about the first objective are at the top level."""

    study: str
    kind: Kind
    split: Split
    seeds: list[int]
    is_complete: bool
    is_confirmation: bool
    chosen_early: tuple[int, int] | None
    planned_trials: int
    trials: dict[str, int]  # by status
    tried_values: dict[str, list[Any]]
    diverged_values: dict[str, list[Any]]
    unsearched: list[str]  # settings whose defaults follow a searched one
    pareto_front: list[int]
    other_objectives: list[Conclusion]
    health: Health
    limits: list[Limit]
    constraints: dict[str, Bounds] = {}
    dropped: dict[int, str] = {}  # by trial: why the study file no longer covers it
    widening: Widening | None = None
    untried_ends: list[UntriedEnd] = []
    robustness: list[RobustnessCurve] = []  # after `evaluate` under other threats
    # For a search with variants:
    variants: dict[str, "Answer"] = {}
    tuning: dict[str, Tuning] = {}
    # For a confirmation:
    choices: list[Choice] = []
    dropped_cells: list[str] = []  # their names, with their settings
    search_changes: list[Change] = []
    methods: Methods | None = None  # if its search has variants

    @property
    def conclusions(self) -> list[Conclusion]:
        return [self, *self.other_objectives]
