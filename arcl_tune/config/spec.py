"""A study as the user asked for it, checked and ready to run."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

from arcl_tune.config.keys import Values
from arcl_tune.config.resolve import layer, resolve
from arcl_tune.config.rules import SWITCHES, missing_switch
from arcl_tune.config.section import Section
from arcl_tune.config.settings import DataSettings, Split
from arcl_tune.config.space import Dimension

SamplerName = Literal["tpe", "gp", "random", "nsga2"]


class Sampler(Section):
    name: SamplerName = "gp"
    seed: int = 0
    startup_trials: int


class Resources(Section):
    """Per run. Without `gpus`, a run takes one GPU where there is one."""

    cpus: float = 1
    gpus: float | None = None


class StudySpec(Section):
    kind: Literal["search", "train"]
    name: str
    preset: str
    split: Split
    fixed: Values
    space: dict[str, Dimension]
    start: list[Values]
    objectives: list[str]
    sampler: Sampler
    trials: int
    seeds: list[int]
    resources: Resources
    checkpoint_minutes: float

    def resolve(self, params: Values) -> Values:
        return resolve(self.preset, self.fixed | params)

    def reads(self, key: str, params: Values) -> bool:
        return not missing_switch(key, layer(self.preset, self.fixed | params))

    @property
    def sampling_order(self) -> list[str]:
        """Switches first: they decide which of the other keys a trial reads."""
        switches = [key for key in SWITCHES if key in self.space]
        return switches + sorted(self.space.keys() - switches)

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
        others = {key: dimension for key, dimension in self.space.items() if key not in SWITCHES}
        sizes = {}
        for branch in self.branches():
            switches = tuple(branch[k] for k in SWITCHES if k in branch and self.reads(k, branch))
            sizes[switches] = math.prod(d.size for k, d in others.items() if self.reads(k, branch))
        return sum(sizes.values())

    def branch_settings(self) -> list[Values]:
        """Each branch at both ends of the space, since a default may follow a searched value."""
        highest = {key: dim.extremes[1] for key, dim in self.space.items() if key not in SWITCHES}
        return [self.resolve(branch | end) for branch in self.branches() for end in ({}, highest)]

    @property
    def data(self) -> DataSettings:
        """The data, which is the same in every trial but for its augmentation."""
        values = self.resolve(next(self.branches()))
        prefix = "data."
        return DataSettings.model_validate(
            {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}
        )
