"""The settings as dotted keys, derived from the typed sections."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from arcl_tune.config import scalars
from arcl_tune.config.settings import Section, Settings

Values = dict[str, Any]
"""Settings by dotted key, as plain JSON values."""

_READERS: dict[Any, Any] = {
    float: scalars.to_float,
    int: scalars.to_int,
    bool: scalars.to_bool,
    Path: scalars.to_existing_path,
}


@dataclass
class Key:
    type: Any
    info: FieldInfo
    choices: list[str] = field(default_factory=list)
    # The learners or defenses that have this setting; empty in sections without variants.
    owners: list[str] = field(default_factory=list)

    @property
    def is_numeric(self) -> bool:
        return self.type in (int, float)

    def parse(self, text: str) -> Any:
        if self.choices:
            return scalars.to_choice(text, self.choices)
        value = _READERS[self.type](text)
        if self.info.metadata:
            bounded: Any = Annotated[self.type, *self.info.metadata]
            try:
                TypeAdapter(bounded).validate_python(value)
            except ValidationError as error:
                rule = error.errors()[0]["msg"].removeprefix("Value error, ")
                rule = rule.replace("Input should", "it must")
                raise ValueError(f"{text} is out of range: {rule}") from None
        return value


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


def variants(section: str) -> dict[str, type[Section]]:
    """The settings class of each learner or defense, by name; empty for other sections."""
    info = Settings.model_fields[section]
    if not info.discriminator:
        return {}
    return {model.model_fields["name"].default: model for model in _members(info.annotation)}


def _collect_keys() -> dict[str, Key]:
    keys: dict[str, Key] = {}
    for section, section_info in Settings.model_fields.items():
        for model in _members(section_info.annotation):
            for name, info in model.model_fields.items():
                key = keys.setdefault(f"{section}.{name}", Key(_members(info.annotation)[0], info))
                if get_origin(info.annotation) is Literal:
                    key.choices += [c for c in get_args(info.annotation) if c not in key.choices]
                if section_info.discriminator:
                    key.owners.append(model.model_fields["name"].default)
    return keys


def to_values(settings: Settings) -> Values:
    return {
        f"{section}.{name}": value
        for section, fields in settings.model_dump(mode="json").items()
        for name, value in fields.items()
    }


def to_settings(values: Mapping[str, Any]) -> Settings:
    sections: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    return Settings.model_validate(sections)


def format_value(value: Any) -> str:
    """A value as it is typed in a study file or after --set."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_point(params: Mapping[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{key}={format_value(value)}" for key, value in params.items())


KEYS = _collect_keys()
DEFAULTS = to_values(Settings())
