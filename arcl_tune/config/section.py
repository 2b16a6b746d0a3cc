"""The base classes and field annotations with which settings are declared."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

Weight = Annotated[float, Field(ge=0, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]

NormName = Literal["linf", "l2"]

Need = Literal[
    "buffer",  # the learner keeps exemplars
    "stream",  # it trains on a task's data as that arrives
    "one network",  # it carries one network from task to task
    "softmax",  # its loss is a softmax over the labels
    "replayed labels",  # it trains on the labels of its exemplars
    "clean training",  # its loss is defined without an attack
    "buffer policy",  # another rule may choose its exemplars
]
"""What a defense, a buffer policy or a component may need from a learner."""

Conflicts = Iterator[tuple[tuple[str, ...], str]]
"""Reasons why settings cannot run, each with the keys that cause it."""


class Section(BaseModel):
    """An immutable group of settings that refuses unknown keys.

    A report names a built-in setting by its field's `title`, and a method by its class's.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class MethodSettings(Section):
    """The settings of a method, such as a learner or a defense, and what it declares of itself."""

    implementation: ClassVar[str] = ""  # module:class in arcl_tune.core, imported only to train
    needs: ClassVar[tuple[Need, ...]] = ()  # a learner that lacks one of these is refused

    @classmethod
    def load_implementation(cls) -> Any:
        """Import the class that implements the method."""
        return pkgutil.resolve_name(f"arcl_tune.core.{cls.implementation}")


@dataclass(frozen=True)
class Text:
    """Marks a setting that takes one of some words, or else what `read` accepts.

    A list is kept as text with commas, so that every setting fits one table cell and one --set.
    """

    words: tuple[str, ...]
    read: Callable[[str], str | int] | None = None
    is_list: bool = False


@dataclass(frozen=True)
class ReadIf:
    """Marks a setting that a run reads only if another setting, its switch, passes a test."""

    switch: str
    test: Callable[[Any], object]
    remedy: str  # what to set, so that it is read
    unless: str = ""  # a key that has it read whatever the switch is

    def holds(self, values: Mapping[str, Any]) -> bool:
        return bool(self.test(values[self.switch]) or values.get(self.unless))


@dataclass(frozen=True)
class AfterFirstTask:
    """Marks a setting that has no effect before the second task, in runs that pass a test.

    The checkpoint at the end of the first task must then be the same for all of its values, bit
    for bit, because runs share it.
    """

    holds: Callable[[Mapping[str, Any]], object] = lambda values: True
