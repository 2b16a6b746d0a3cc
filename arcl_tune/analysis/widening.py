"""Propose wider ranges for the settings whose best value is at an end of the range."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from arcl_tune.analysis import ranking
from arcl_tune.analysis.claims import UntriedEnd, Widening, WiderRange
from arcl_tune.analysis.knobs import Edge
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.checks import check_combinations
from arcl_tune.config.keys import KEYS, format_value
from arcl_tune.config.kinds import Kind
from arcl_tune.config.nodes import Node
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.settings import KINDS
from arcl_tune.config.space import Choices, Dimension, Range
from arcl_tune.config.spec import MAX_TRIALS, StudySpec
from arcl_tune.errors import InputError

_COSTS = ("buffer.size",)  # more is always better, so the best value is always at the end
_LOG_FACTOR = 10
_NEW_CHOICES = 2
_USUAL_BOUNDS = (0, 1)
_HALVINGS = 4
_FEWEST_MORE_TRIALS = 4
_UNTRIED_SHARE = 1 / 6  # of a range

IsAllowed = Callable[[Any], bool]


def widening_of(stats: StudyStats) -> Widening | None:
    """The wider ranges for a search that has ended; None if there is no range to widen."""
    if not stats.is_search or stats.snapshot.counts["unfinished"]:
        return None
    parts = stats.variants or {"": stats}
    specs, space = [part.spec for part in parts.values()], {}
    at_an_end = [(name, *end) for name, part in parts.items() for end in _ends(part)]
    for key, dimension in stats.spec.space.items():
        edges: list[Edge] = []
        for edge in sorted({edge for _, other, edge in at_an_end if other == key}):
            wider = _widened(dimension, edge, partial(_is_allowed, specs, key))
            if wider != dimension:
                # Later settings are checked against this one's new range.
                dimension, specs = wider, [_with(spec, key, wider) for spec in specs]
                edges.append(edge)
        if edges:
            names = (name for name, other, edge in at_an_end if other == key and edge in edges)
            space[key] = WiderRange(
                edges=edges,
                variants=list(dict.fromkeys(filter(None, names))),
                dimension=dimension,
                line=f"{key}: {_as_typed(dimension)}",
                is_checked=not any(_is_a_plugins(spec, key) for spec in specs),
            )
    if not space:
        return None
    needed = max(
        _trials_needed(len(part.trials), spec)
        for part, spec in zip(parts.values(), specs, strict=True)
        if spec.space.keys() & space.keys()
    )
    asked = stats.spec.trials
    return Widening(space=space, trials=max(needed, asked), raises_trials=needed > asked)


def untried_ends(stats: StudyStats) -> Iterator[UntriedEnd]:
    """Where an ended search has tried nothing beyond its best trial, though the range has room.

    That is the state after a range was widened and no trial was added.
    """
    if not stats.is_search or stats.snapshot.counts["unfinished"]:
        return
    for name, part in (stats.variants or {"": stats}).items():
        knobs = (knob for knob in part.varied_knobs if knob.is_numeric and knob.key not in _COSTS)
        for best, knob in itertools.product(part.ranked[:1], knobs):
            tried, own = knob.levels(part.trials), best.record.params.get(knob.key)
            low, high = knob.positions([tried[0], tried[-1]])
            if own == tried[0] and low >= _UNTRIED_SHARE:
                yield UntriedEnd(variant=name or None, key=knob.key, edge="lower", value=own)
            elif own == tried[-1] and 1 - high >= _UNTRIED_SHARE:
                yield UntriedEnd(variant=name or None, key=knob.key, edge="upper", value=own)


def _ends(stats: StudyStats) -> Iterator[tuple[str, Edge]]:
    """The knobs at whose end the best trial of some objective lies, each with that end."""
    for metric in stats.spec.objectives:
        for best in ranking.best_first(stats.snapshot, metric)[:1]:
            for knob in stats.varied_knobs:
                if knob.key not in _COSTS and (edge := knob.edge_of(best)):
                    yield knob.key, edge


def _as_typed(dimension: Dimension) -> str:
    """A range of whole numbers has a step of 1, which a file may not give beside `log`."""
    if isinstance(dimension, Range) and isinstance(dimension.low, int) and dimension.step == 1:
        dimension = dimension.model_copy(update={"step": None})
    return str(dimension)


def _trials_needed(done: int, spec: StudySpec) -> int:
    """Half as many trials again, or as many as the wider space holds."""
    points = math.prod(dimension.size for dimension in spec.space.values())
    return int(min(done + max(_FEWEST_MORE_TRIALS, math.ceil(done / 2)), points, MAX_TRIALS))


def _widened(dimension: Dimension, edge: Edge, is_allowed: IsAllowed) -> Dimension:
    """The dimension with one end moved outwards; the same one if no value there is allowed."""
    if isinstance(dimension, Choices):
        values = dimension.choices[:: 1 if edge == "upper" else -1]
        for _ in range(_NEW_CHOICES):
            new = _towards(values[-1], _next_choice(values), is_allowed)
            values += [] if new == values[-1] else [new]
        return Choices(choices=sorted(values))
    other, end = dimension.extremes[:: 1 if edge == "upper" else -1]
    if dimension.log:
        factor = min(max(end / other, 1 / _LOG_FACTOR), _LOG_FACTOR)
        end = _towards(end, end * factor, lambda value: value > 0 and is_allowed(value))
    elif dimension.step:
        end = _steps_outwards(dimension, edge, is_allowed)
    else:
        end = _towards(end, 2 * end - other, is_allowed)
    return dimension.model_copy(update={"high" if edge == "upper" else "low": end})


def _next_choice(values: Sequence[float]) -> float:
    """The value that continues a list: by its last gap, or by its last ratio if the gaps vary."""
    first, second, last = values[-3:]
    is_even = math.isclose(second - first, last - second)
    return 2 * last - second if is_even or min(second, last) <= 0 else last * last / second


def _steps_outwards(stepped: Range, edge: Edge, is_allowed: IsAllowed) -> float:
    """The farthest allowed value on the range's steps, up to twice its width."""
    last = int(stepped.size) - 1

    def value(steps: int) -> float:
        return stepped.value_at(last + steps if edge == "upper" else -steps)

    return value(bisect_left(range(1, last + 1), True, key=lambda n: not is_allowed(value(n))))


def _towards(end: float, target: float, is_allowed: IsAllowed) -> float:
    """A round, allowed value from `end` to about `target`, and as far as can be found."""
    bounds = [bound for bound in _USUAL_BOUNDS if (bound - end) * (target - bound) > 0]
    tries = [target, *sorted(bounds, key=lambda bound: -abs(bound - end))]
    tries += [end + (tries[-1] - end) / 2**count for count in range(1, _HALVINGS + 1)]
    for value in tries:
        value = round(value) if isinstance(end, int) else _rounded(value, abs(value - end))
        if (value - end) * (target - end) > 0 and is_allowed(value):
            return value
    return end


def _rounded(value: float, distance: float) -> float:
    """The value with as few digits as keep it within a fifth of itself and of `distance`."""
    value = round(value, 12 - math.floor(math.log10(distance or 1)))  # 0.1 + 0.2 - 0.3 is 0
    shortened = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return 0.0 + next(v for v in shortened if abs(v - value) <= min(distance, abs(value)) / 5)


def _is_allowed(specs: Sequence[StudySpec], key: str, value: float) -> bool:
    """Whether every variant that searches the setting could have this value in its space."""
    for spec in (spec for spec in specs if key in spec.space):
        if _is_a_plugins(spec, key):  # its bounds are unknown, so only its sign is kept
            if all(value * end <= 0 for end in spec.space[key].extremes):
                return False
            continue
        try:
            KEYS[key].parse(format_value(value))
            at_the_value = _with(_without_plugins(spec), key, Choices(choices=[value]))
            check_combinations(at_the_value, {}, {}, Node("", ""))
        except (ValueError, InputError):
            return False
    return True


def _with(spec: StudySpec, key: str, dimension: Dimension) -> StudySpec:
    space = spec.space | {key: dimension} if key in spec.space else spec.space
    return spec.model_copy(update={"space": space})


def _kinds_with_a_plugin(spec: StudySpec) -> Iterator[Kind[Any]]:
    for kind in KINDS.values():
        searched = spec.space.get(kind.key)
        names = (
            searched.choices if isinstance(searched, Choices) else [spec.fixed.get(kind.key, "")]
        )
        if any(map(is_plugin, names)):
            yield kind


def _is_a_plugins(spec: StudySpec, key: str) -> bool:
    return key in spec.space and any(kind.owns(key) for kind in _kinds_with_a_plugin(spec))


def _without_plugins(spec: StudySpec) -> StudySpec:
    """The search with the default method in place of a plug-in, which must not be imported."""
    kinds = list(_kinds_with_a_plugin(spec))
    fixed, space = (
        {k: v for k, v in part.items() if not any(k == kind.key or kind.owns(k) for kind in kinds)}
        for part in (spec.fixed, spec.space)
    )
    return spec.model_copy(update={"fixed": fixed, "space": space})
