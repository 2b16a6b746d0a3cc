"""Points near one that was already tried, for when a sampler repeats itself."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from arcl_tune.config.keys import Values
from arcl_tune.config.space import Dimension, Range
from arcl_tune.config.spec import StudySpec

_SHORT_DRAWS = 4
_NUDGE = 0.25  # the share of the way to a random value that a repeated one is moved


def shortened(value: float, dimension: Dimension) -> float:
    """Four digits, so that a table shows the very value that was trained."""
    short = float(f"{value:.4g}")
    return short if short in dimension else value


def points_around(
    spec: StudySpec, centre: Values, keys: list[str], params: Values, generator: np.random.Generator
) -> Iterator[Values]:
    """Points near `centre`, widening to the whole of a finite space."""
    if not keys:
        yield params
        return
    key, *rest = keys
    if not spec.reads(key, params):
        yield from points_around(spec, centre, rest, params, generator)
        return
    dimension = spec.space[key]
    for value in _neighbours(dimension, centre.get(key, dimension.extremes[0]), generator):
        yield from points_around(spec, centre, rest, params | {key: value}, generator)


def _neighbours(dimension: Dimension, value: Any, generator: np.random.Generator) -> Iterator[Any]:
    if math.isfinite(dimension.size):
        size, index = int(dimension.size), dimension.index_of(value)
        for distance in range(size):
            near = {index - distance, index + distance}
            yield from (dimension.value_at(i) for i in sorted(near) if 0 <= i < size)
        return
    assert isinstance(dimension, Range)
    there, back = (math.log, math.exp) if dimension.log else (float, float)
    for _ in range(_SHORT_DRAWS):
        target = generator.uniform(there(dimension.low), there(dimension.high))
        moved = back(there(value) + _NUDGE * (target - there(value)))
        yield shortened(moved, dimension)
    yield moved  # a range too narrow for four digits
