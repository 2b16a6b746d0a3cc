"""A study as the user asked for it, checked and ready to run."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from arcl_tune.config.confirmed import ConfirmedTrial
from arcl_tune.config.keys import Values
from arcl_tune.config.plugins import to_reference
from arcl_tune.config.protocol import Split
from arcl_tune.config.resolve import layer, resolve
from arcl_tune.config.rules import SWITCHES, missing_switch, read_on
from arcl_tune.config.section import Section, Text
from arcl_tune.config.space import Dimension

Kind = Literal["search", "sweep", "train"]


Seed = Annotated[int, Field(ge=0, lt=2**32)]
MAX_TRIALS = 100_000


class Sampler(Section):
    """The Optuna sampler of a search: a built-in one, or the user's own as module:callable."""

    name: Annotated[str, Text(("tpe", "gp", "random", "nsga2"), to_reference)] = "gp"
    seed: Seed = 0
    startup_trials: int = Field(ge=2, le=MAX_TRIALS)


class Stopping(Section):
    """Successive halving: only the best 1 / `factor` of the trials get further seeds."""

    over: Literal["seeds", "none"] = "seeds"
    factor: int = Field(3, ge=2, le=10)


class Bounds(Section):
    """The least and the most that a constraint allows for a metric's mean over the seeds."""

    min: float | None = Field(None, ge=-100, le=100)
    max: float | None = Field(None, ge=-100, le=100)

    def excesses(self, value: float) -> list[float]:
        """How far a value lies beyond each bound. A bound is met where this is 0 or less."""
        sides = ((self.min, -1), (self.max, 1))
        # Rounded, so that a mean of 39.99999999999999 meets a bound of 40.
        return [round(sign * (value - bound), 9) for bound, sign in sides if bound is not None]

    def excess(self, value: float) -> float:
        return max(self.excesses(value))

    def __str__(self) -> str:
        sides = (("at least", self.min), ("at most", self.max))
        return " and ".join(f"{words} {bound:g}" for words, bound in sides if bound is not None)


def _whole_above_one(amount: float) -> float:
    if amount > 1 and amount % 1:
        raise ValueError("above 1, it must be a whole number")
    return amount


def _of_one_gpu(share: float | None) -> float | None:
    if share and not 0.01 <= share <= 1:
        raise ValueError("a run trains on one GPU, so ask for 0, or for a share from 0.01 to 1")
    return share


class Resources(Section):
    """What Ray gives one run. Without `gpus`, a run takes one GPU where there is one."""

    cpus: Annotated[float, Field(ge=0.01), AfterValidator(_whole_above_one)] = 1
    gpus: Annotated[float | None, Field(ge=0), AfterValidator(_of_one_gpu)] = None

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


class Cell(NamedTuple):
    """The place of a trial: its variant, and the values that the variant and the trial set."""

    variant: str | None
    params: Values


def _as_a_value_of(dimension: Dimension, value: Any) -> Any:
    """A value that lies in a dimension, in the dimension's own type."""
    is_continuous = math.isinf(dimension.size)
    return float(value) if is_continuous else dimension.value_at(dimension.index_of(value))


class StudySpec(Section):
    """A study file after checking, as study.json stores it."""

    kind: Kind
    name: str
    preset: str
    split: Split
    fixed: Values
    space: dict[str, Dimension]
    variants: dict[str, Values] = {}  # noqa: RUF012 (pydantic copies defaults)
    grid: dict[str, list[Any]] = {}  # noqa: RUF012
    searched_by: dict[str, list[str]] = {}  # noqa: RUF012 (each variant's keys of the space)
    # By variant: the dimensions that its methods read otherwise, such as in whole numbers.
    own_spaces: dict[str, dict[str, Dimension]] = {}  # noqa: RUF012
    start: list[Values]
    objectives: list[str]
    constraints: dict[str, Bounds] = {}  # noqa: RUF012
    sampler: Sampler
    stopping: Stopping | None = None
    trials: int = Field(ge=1, le=MAX_TRIALS)  # in a search with variants, of each one
    seeds: list[Seed]
    names_its_seeds: bool = False  # otherwise they may be the default of their day
    resources: Resources
    checkpoint_minutes: float = Field(ge=0)
    stall_minutes: float | None = Field(None, gt=0)  # by default, see study/ray/timeouts.py
    confirms: str | None = None  # the id of the study whose best trials this sweep retrains
    # If that study was unfinished when they were chosen: its finished and its planned trials.
    chosen_early: tuple[int, int] | None = None
    confirmed: dict[str, ConfirmedTrial] = {}  # noqa: RUF012 (by variant)

    def resolve(self, params: Values) -> Values:
        """Every setting that a trial with these values reads."""
        return read_on(self.split, resolve(self.preset, self.fixed | params))

    def reads(self, key: str, params: Values) -> bool:
        """Whether a trial with these values reads the setting."""
        return not missing_switch(key, layer(self.preset, self.fixed | params))

    @property
    def sampling_order(self) -> list[str]:
        """The searched keys, with switches first, since those decide which others are read."""
        switches = [key for key in SWITCHES if key in self.space]
        return switches + sorted(self.space.keys() - switches)

    def searches(self) -> dict[str | None, "StudySpec"]:
        """Each variant of a search as a search of its own. Any other study is its only entry."""
        if self.kind != "search" or not self.variants:
            return {None: self}
        return {name: self._search_of(name) for name in self.variants}

    def _search_of(self, variant: str) -> "StudySpec":
        retyped = self.own_spaces.get(variant, {})
        space = {key: retyped.get(key, self.space[key]) for key in self.searched_by[variant]}
        points = [
            {key: _as_a_value_of(space[key], v) for key, v in point.items() if key in space}
            for point in self.start
        ]
        start = [point for n, point in enumerate(points) if point and point not in points[:n]]
        own = {"fixed": self.fixed | self.variants[variant], "space": space, "start": start}
        return self.model_copy(update=own | {"variants": {}, "searched_by": {}, "own_spaces": {}})

    def untried_starts(self, tried: Sequence[Values]) -> list[Values]:
        """The starting points that no trial has taken. A trial stands for one of them at most."""
        left = list(self.start)
        for params in tried:
            if matching := [point for point in left if point.items() <= params.items()]:
                left.remove(matching[0])
        return left

    def cells(self) -> list[Cell]:
        """A sweep's trials: variants × grid, without the keys that a cell does not read."""
        cells: dict[tuple[Any, ...], Cell] = {}
        for variant, own in self.variants.items() or [(None, {})]:
            for values in itertools.product(*self.grid.values()):
                point = dict(zip(self.grid, values, strict=True))
                layered = layer(self.preset, self.fixed | own | point)
                params = {k: v for k, v in (own | point).items() if not missing_switch(k, layered)}
                cells.setdefault(self.cell_key(variant, params), Cell(variant, params))
        return list(cells.values())

    def cell_key(self, variant: str | None, params: Values) -> tuple[Any, ...]:
        """What tells one cell from another, in any launch of the sweep."""
        return variant, *sorted((key, params[key]) for key in self.grid if key in params)

    def named_branches(self, ends: bool = False) -> Iterator[Cell]:
        """Points that between them read every setting that any trial can.

        With `ends`, each is followed by the same point at the high end of the space.
        """
        if self.kind == "sweep":
            yield from self.cells()
            return
        for variant, search in self.searches().items():
            own, space = self.variants.get(variant or "", {}), search.space
            highest = {key: space[key].extremes[1] for key in space if key not in SWITCHES}
            for branch in search.branches():
                yield Cell(variant, own | branch)
                if ends and space:
                    yield Cell(variant, own | branch | highest)

    def branches(self) -> Iterator[Values]:
        """One point per combination of the searched switches, with other keys at their lowest."""
        lowest = {key: dimension.extremes[0] for key, dimension in self.space.items()}
        switches = {key: self.space[key] for key in SWITCHES if key in self.space}
        options = [[dim.value_at(i) for i in range(int(dim.size))] for dim in switches.values()]
        for combination in itertools.product(*options):
            yield lowest | dict(zip(switches, combination, strict=True))

    @property
    def point_count(self) -> float:
        """How many distinct trials the space holds; infinite with a continuous range."""
        if self.kind == "sweep":
            return self.trials
        if self.variants:
            return sum(search.point_count for search in self.searches().values())
        others = {key: dimension for key, dimension in self.space.items() if key not in SWITCHES}
        sizes = {}
        for branch in self.branches():
            switches = tuple(branch[k] for k in SWITCHES if k in branch and self.reads(k, branch))
            sizes[switches] = math.prod(d.size for k, d in others.items() if self.reads(k, branch))
        return sum(sizes.values())

    def branch_settings(self) -> list[Values]:
        """The settings of each branch at both ends of the space, which defaults may follow."""
        return [self.resolve(params) for _, params in self.named_branches(ends=True)]
