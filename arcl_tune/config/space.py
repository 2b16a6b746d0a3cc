"""The dimensions of a search space."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, ClassVar

from arcl_tune.config import scalars
from arcl_tune.config.key import Key
from arcl_tune.config.keys import format_value
from arcl_tune.config.nodes import Node
from arcl_tune.config.section import Section

MAX_VALUES = 100_000_000
ORDER_AS_SEEDS = (
    "these choices look like one order of the classes, but each would be read as the seed of a "
    "random order. For one order, write [[...]] with two pairs of brackets; for seeds, choose "
    "other numbers, as in [1993, 1996, 1997]"
)
_ONE_LIST = "; each item is one choice, so a value that is a list needs its own brackets: [[...]]"


class Choices(Section):
    """A searched setting's listed values, in ascending order."""

    choices: list[Any]

    @property
    def is_numeric(self) -> bool:
        return type(self.choices[-1]) in (int, float)

    @property
    def extremes(self) -> tuple[Any, Any]:
        return self.choices[0], self.choices[-1]

    @property
    def size(self) -> float:
        return len(self.choices)

    def value_at(self, index: int) -> Any:
        return self.choices[index]

    def index_of(self, value: Any) -> int:
        return self.choices.index(value)

    def __contains__(self, value: Any) -> bool:
        return value in self.choices

    def __str__(self) -> str:
        return f"[{', '.join(map(format_value, self.choices))}]"


class Range(Section):
    """A searched setting's range, with both ends. Without a step, it is continuous."""

    low: int | float
    high: int | float
    step: int | float | None = None
    log: bool = False
    is_numeric: ClassVar[bool] = True

    @property
    def extremes(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def size(self) -> float:
        return self.index_of(self.high) + 1 if self.step else math.inf

    def value_at(self, index: int) -> float:
        assert self.step
        return type(self.low)(_as_written(self.low) + index * _as_written(self.step))

    def index_of(self, value: float) -> int:
        assert self.step
        return round((value - self.low) / self.step)

    def on_a_step(self, value: float) -> bool:
        return not self.step or math.isclose(self.value_at(self.index_of(value)), value)

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and self.on_a_step(value)

    def __str__(self) -> str:
        given = self.model_dump(exclude_defaults=True)
        return f"{{{', '.join(f'{name}: {format_value(v)}' for name, v in given.items())}}}"


Dimension = Choices | Range


def _as_written(number: float) -> Fraction:
    """The fraction that was typed, so that three steps of 0.1 give exactly 0.3."""
    simple = Fraction(number).limit_denominator(10_000)
    return simple if float(simple) == number else Fraction(str(number))


def read_dimension(node: Node, key: Key) -> Dimension:
    """A list or a range of one setting's values."""
    if isinstance(node.content, list):
        return _read_choices(node, key)
    if isinstance(node.content, str):
        raise node.error(
            "a searched setting takes a list such as [1, 2] or a range such as {low: 1, high: 2}; "
            "a single value belongs under fixed"
        )
    if not key.is_numeric:
        raise node.error("this setting is not a number, so it takes a list of values, not a range")
    return _read_range(node, key)


def _read_choices(node: Node, key: Key) -> Choices:
    values = [key.read(item) for item in node.items()]
    takes_lists = key.text and key.text.is_list
    refuse_repeats(node, values, _ONE_LIST if takes_lists else "")
    if key.text and key.text.read is scalars.to_class_order:
        rising = [str(label) for label in range(len(values))]
        if values != rising and set(values) == set(rising):
            raise node.error(ORDER_AS_SEEDS)
    return Choices(choices=ascending(values))


def ascending(values: Iterable[Any]) -> list[Any]:
    """A setting's values in order, with any text after the numbers."""
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def refuse_repeats(node: Node, values: Sequence[Any], hint: str = "") -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise node.error(f"{format_value(value)} is listed twice{hint}")
        seen.add(value)


def _read_range(node: Node, key: Key) -> Range:
    fields = node.fields(["low", "high", "step", "log"])
    if "low" not in fields or "high" not in fields:
        raise node.error("a range needs both low and high")
    low, high = fields["low"].scalar(key.parse), fields["high"].scalar(key.parse)
    if isinstance(low, str) or isinstance(high, str):
        raise node.error("each end of a range is a single number")
    if low >= high:
        raise node.error(f"low ({low}) must be below high ({high})")
    log = "log" in fields and fields["log"].scalar(scalars.to_bool)
    if log and low <= 0:
        raise node.error("a log range needs low above 0")
    if "step" not in fields:
        return Range(low=low, high=high, log=log, step=1 if key.type is int else None)
    if log:
        raise node.error("a range takes log or step, not both")
    step = fields["step"].scalar(scalars.to_int if key.type is int else scalars.to_float)
    if step <= 0 or (high - low) / step > MAX_VALUES:
        raise fields["step"].error(
            f"the step must be above 0 and give at most {MAX_VALUES:,} values"
        )
    stepped = Range(low=low, high=high, step=step)
    if not stepped.on_a_step(high):
        raise fields["step"].error(f"steps of {step} from {low} do not land on high ({high})")
    return stepped
