"""The settings as dotted keys, derived from the typed sections."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from arcl_tune.config import plugins, scalars
from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.nodes import Node
from arcl_tune.config.section import ReadIf, Section, Text
from arcl_tune.config.settings import Settings, variant_model
from arcl_tune.errors import InputError, suggest

Values = dict[str, Any]
"""Settings by dotted key, as plain JSON values."""

VARIANTS: dict[str, Iterable[str]] = {"learner": LEARNERS, "defense": DEFENSES}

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


def _to_text(text: str, kind: Text) -> str:
    for word in kind.words:
        if text.lower() == word.lower():
            return word
    if kind.read is None or (kind.read is plugins.to_reference and not plugins.is_plugin(text)):
        raise ValueError(f"unknown value {text!r}; {suggest(text, kind.words)}")
    try:
        return kind.read(text)
    except ValueError as problem:
        if kind.read is plugins.to_reference:
            raise
        raise ValueError(f"{problem}; or give {' or '.join(kind.words)}") from None


@cache
def _keys_of(section: str, model: type[Section]) -> dict[str, Key]:
    fields = {f"{section}.{name}": info for name, info in model.model_fields.items()}
    return {key: Key.of(info, key) for key, info in fields.items()}


def collect_keys(own_learners: Iterable[str] = ()) -> dict[str, Key]:
    """Every setting by its dotted key, with those of the given plug-in learners."""
    keys: dict[str, Key] = {}
    for section, section_info in Settings.model_fields.items():
        names = [*VARIANTS.get(section, ()), *(own_learners if section == "learner" else ())]
        models: list[Any] = [variant_model(section, name) for name in names]
        for model in models or [section_info.annotation]:
            keys |= _keys_of(section, model)
    return keys | {
        "learner.name": Key(str, Text(tuple(LEARNERS), plugins.to_reference)),
        "defense.name": Key(str, Text(tuple(DEFENSES))),
    }


def to_values(settings: Settings) -> Values:
    """Typed settings as plain values by dotted key."""
    return {
        f"{section}.{name}": value
        for section, fields in settings.model_dump(mode="json").items()
        for name, value in fields.items()
    }


def to_settings(values: Mapping[str, Any]) -> Settings:
    """Values by dotted key as typed settings, with defaults for the rest."""
    sections: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    return Settings.model_validate(sections)


def format_value(value: Any) -> str:
    """A value as it is typed in a study file or after --set."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_point(params: Mapping[str, Any], separator: str = ", ") -> str:
    """Settings as KEY=VALUE pairs."""
    return separator.join(f"{key}={format_value(value)}" for key, value in params.items())


KEYS = collect_keys()
DEFAULTS = to_values(Settings())
