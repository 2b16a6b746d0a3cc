"""Compare a sweep's cells with its baseline, and with each other as a factorial design."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from arcl_tune.analysis.differences import Differences, differences
from arcl_tune.analysis.estimates import Interval, per_seed, t_interval, t_margin
from arcl_tune.analysis.scores import resolution_of
from arcl_tune.analysis.words import cell_name
from arcl_tune.config.keys import format_point
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.stored import as_trained
from arcl_tune.study.store.snapshot import Trial


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of cells' scores, taken seed by seed, such as one cell minus another."""

    label: str
    weights: list[tuple[float, Trial]]

    @classmethod
    def between(cls, label: str, one: Trial, other: Trial) -> "Contrast":
        return cls(label, [(1, one), (-1, other)])

    def by_seed(self, metric: str) -> np.ndarray | None:
        trials = [trial for _, trial in self.weights]
        if not all(metric in trial.means for trial in trials):
            return None
        if len({trial.runs[0].basis_of(metric) for trial in trials}) > 1:
            return None  # attacked on different images
        return np.sum([w * per_seed(trial, metric) for w, trial in self.weights], axis=0)

    def estimate(self, metric: str) -> Interval | None:
        """The paired-t interval of this contrast, without correction for other comparisons."""
        if (values := self.by_seed(metric)) is None:
            return None
        squared_weights = sum(weight**2 for weight, _ in self.weights)
        return resolved_interval(values, self.resolution(metric), squared_weights)

    def resolution(self, metric: str) -> float:
        return resolution_of([trial for _, trial in self.weights], metric)

    @property
    def differences(self) -> Differences:
        ours, theirs = ([t for w, t in self.weights if sign * w > 0] for sign in (1, -1))
        return differences(ours, theirs)


def resolved_interval(by_seed: np.ndarray, step: float, squared_weights: float) -> Interval:
    """The paired-t interval, with each run's noise taken to be at least `step`, one image."""
    seeds = max(2, len(by_seed))
    least = max(step, t_margin(step * math.sqrt(squared_weights), seeds))
    return t_interval(by_seed, least_margin=least)


def against_baseline(spec: StudySpec, cells: Sequence[Trial]) -> list[Contrast]:
    """Each cell minus the first variant at the same grid point, or else minus the first cell."""
    if len(spec.variants) > 1:
        baselines = [c for c in cells if c.record.variant == next(iter(spec.variants))]
    else:
        baselines = list(cells[:1])
    by_keys: dict[tuple[str, ...], dict[tuple[object, ...], list[Trial]]] = {}

    def partners(cell: Trial) -> list[Trial]:
        """A cell's baselines. A cell that does not read a grid key pairs with all its values."""
        if len(spec.variants) < 2:
            return baselines
        keys = tuple(key for key in spec.grid if key in cell.record.params)
        if keys not in by_keys:
            index = by_keys[keys] = {}
            for baseline in baselines:
                index.setdefault(tuple(map(baseline.record.params.get, keys)), []).append(baseline)
        patterns = itertools.product(*((cell.record.params[key], None) for key in keys))
        return [baseline for pattern in patterns for baseline in by_keys[keys].get(pattern, ())]

    numbers = {baseline.record.number for baseline in baselines}
    contrasts = []
    for cell in (cell for cell in cells if cell.record.number not in numbers):
        for baseline in partners(cell):
            name, other = cell_name(spec, cell), cell_name(spec, baseline)
            # A grid point that both sides share is named once.
            if cell.record.variant and other.partition(", ")[2] == name.partition(", ")[2]:
                other = str(baseline.record.variant)
            contrasts.append(Contrast.between(f"{name} vs {other}", cell, baseline))
    return contrasts


Factors = dict[str, list[str]]
"""By factor: each cell's level."""


def factorial(spec: StudySpec, cells: Sequence[Trial]) -> tuple[list[Trial], Factors]:
    """The finest way to read the cells as a full factorial, and the cells that it covers."""
    with_whole_grid = [c for c in cells if all(key in c.record.params for key in spec.grid)]
    varied = list(dict.fromkeys(key for own in spec.variants.values() for key in own))
    groupings: list[Callable[[str], str]] = [
        lambda key: key,
        lambda key: key.partition(".")[0],  # AFLC off, and on with or without its prior, is one
        lambda key: "variant",
    ]
    for chosen in (list(cells), with_whole_grid):
        for factor_of in groupings:
            members: dict[str, list[str]] = {}
            for key in varied:
                members.setdefault(factor_of(key), []).append(key)
            members |= {key: [key] for key in spec.grid}
            factors = {
                name: [_level(c, name, keys) for c in chosen] for name, keys in members.items()
            }
            factors = {name: levels for name, levels in factors.items() if len(set(levels)) > 1}
            size = math.prod(len(set(levels)) for levels in factors.values())
            combinations = set(zip(*factors.values(), strict=True))
            if len(factors) > 1 and size == len(combinations) == len(chosen):
                return chosen, factors
    return [], {}


def _level(cell: Trial, factor: str, keys: list[str]) -> str:
    if factor == "variant":
        return str(cell.record.variant)
    read = as_trained(cell.record.settings, cell.runs[0].split)
    values = {key: read[key] for key in keys if key in read}
    component = factor.partition(".")[0]
    if (is_on := values.pop(f"{component}.enabled", None)) is None:
        return format_point(values) or f"no {factor}"
    options = format_point({key.partition(".")[2]: value for key, value in values.items()})
    return f"{component} {options}".strip() if is_on else f"no {component}"


def factorial_effects(cells: list[Trial], factors: Factors) -> Iterator[Contrast]:
    """The main effects (each level minus its factor's first), and then their interactions."""
    steps = {}
    for name, levels in factors.items():
        first, *others = dict.fromkeys(levels)
        column = np.array(levels)
        steps[name] = {
            f"{o} vs {first}": (column == o).astype(int) - (column == first) for o in others
        }

    def contrast(label: str, signs: np.ndarray, corners: int) -> Contrast:
        rows = np.flatnonzero(signs)
        return Contrast(label, [(signs[row] * corners / len(rows), cells[row]) for row in rows])

    for by_level in steps.values():
        yield from (contrast(label, signs, 2) for label, signs in by_level.items())
    for one, other in itertools.combinations(steps.values(), 2):
        for (a, a_signs), (b, b_signs) in itertools.product(one.items(), other.items()):
            yield contrast(f"({a}) × ({b})", a_signs * b_signs, 4)
