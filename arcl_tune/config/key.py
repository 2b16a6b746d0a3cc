"""One setting's type and bounds, and the reading of its text."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from arcl_tune.config import plugins, scalars
from arcl_tune.config.backbones import TIMM, to_backbone
from arcl_tune.config.nodes import Node
from arcl_tune.config.section import AfterFirstTask, ReadIf, Section, Text
from arcl_tune.errors import InputError, suggest

_READERS: dict[Any, Any] = {
    float: scalars.to_float,
    int: scalars.to_int,
    bool: scalars.to_bool,
    str: str,
    Path: scalars.to_existing_path,
}


@dataclass(frozen=True)
class Key:
    """One setting's type and bounds, taken from its pydantic field, and the reader of its text."""

    type: Any
    text: Text | None = None
    metadata: tuple[Any, ...] = ()

    @classmethod
    def of(cls, field: Any, name: str = "") -> "Key":
        """The key for a model's field, or for an annotated type."""
        info = field if isinstance(field, FieldInfo) else FieldInfo.from_annotation(field)
        kind: Any = info.annotation
        if isinstance(kind, UnionType):
            kind = get_args(kind)[0]
        text = next((mark for mark in info.metadata if isinstance(mark, Text)), None)
        if get_origin(kind) is Literal and all(isinstance(word, str) for word in get_args(kind)):
            kind, text = str, Text(get_args(kind))
        if kind not in _READERS:
            raise InputError(f"{name} must be a float, int, bool, str, Path or Literal of words")
        return cls(kind, text, tuple(info.metadata))

    @cached_property
    def conditions(self) -> list[ReadIf]:
        return [mark for mark in self.metadata if isinstance(mark, ReadIf)]

    def acts_after_first_task(self, values: Mapping[str, Any]) -> bool:
        """Whether the setting has no effect before the second task of a run with these values."""
        return any(m.holds(values) for m in self.metadata if isinstance(m, AfterFirstTask))

    @cached_property
    def _validator(self) -> TypeAdapter[Any]:
        bounded: Any = Annotated[self.type, None, *self.metadata]
        return TypeAdapter(bounded)

    @property
    def is_numeric(self) -> bool:
        return self.type in (int, float)

    def read(self, node: Node) -> Any:
        return (node.joined() if self.text and self.text.is_list else node).scalar(self.parse)

    def parse(self, text: str) -> Any:
        if self.text:
            return _to_text(text, self.text)
        value = _READERS[self.type](text)
        try:
            self._validator.validate_python(value)
        except ValidationError as error:
            rule = error.errors()[0]["msg"].removeprefix("Value error, ")
            rule = rule.replace("Input should", "it must")
            raise ValueError(f"{text} is out of range: {rule}") from None
        return value


def read_fields(nodes: Mapping[str, Node], model: type[Section]) -> dict[str, Any]:
    """The values given for some of a model's fields, each checked against its field."""
    return {name: Key.of(model.model_fields[name]).read(node) for name, node in nodes.items()}


def _to_text(text: str, kind: Text) -> Any:
    word = scalars.find_word(text.strip("[]") if kind.is_list else text, kind.words)
    if word is not None:
        return word
    # Beside its words, a setting takes a list, a path or a reference, which has a colon.
    takes_references = not kind.is_list and kind.read not in (
        scalars.to_existing_path,
        scalars.to_bool,
    )
    if kind.read is None or (takes_references and not plugins.is_plugin(text)):
        hint = suggest(text, kind.words)
        if kind.read is to_backbone and "timm/" in text:  # as the Hugging Face hub spells it
            hint = f"for one of timm's models, write {TIMM}{text.rpartition('/')[2]}"
        raise ValueError(f"unknown value {text!r}; {hint}")
    try:
        return kind.read(text)
    except ValueError as problem:
        if takes_references or not kind.words:
            raise
        raise ValueError(f"{problem}; or give {' or '.join(kind.words)}") from None
