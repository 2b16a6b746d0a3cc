"""The settings as dotted keys, derived from the typed sections."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from arcl_tune.config import plugins
from arcl_tune.config.key import Key
from arcl_tune.config.section import Section, Text
from arcl_tune.config.settings import KINDS, Settings

Values = dict[str, Any]
"""Settings by dotted key, as plain JSON values."""


@cache
def _keys_of(section: str, model: type[Section]) -> dict[str, Key]:
    fields = {f"{section}.{name}": info for name, info in model.model_fields.items()}
    return {key: Key.of(info, key) for key, info in fields.items()}


def keys_of(section: str, name: str) -> dict[str, Key]:
    """The settings of one method, by their dotted keys."""
    model: Any = KINDS[section].model(name)
    return _keys_of(section, model)


def collect_keys(methods: Iterable[tuple[str, str]] = ()) -> dict[str, Key]:
    """Every setting by its dotted key, with those of the plug-ins given as (section, name)."""
    keys: dict[str, Key] = {}
    for section, info in Settings.model_fields.items():
        models: Any = KINDS[section].built_in.values() if section in KINDS else [info.annotation]
        for model in models:
            keys |= _keys_of(section, model)
    for section, name in methods:
        keys |= keys_of(section, name)
    return keys | {
        kind.key: Key(str, Text(tuple(kind.built_in), plugins.to_reference))
        for kind in KINDS.values()
    }


def plugin_methods(values: Mapping[str, Any]) -> dict[str, str]:
    """A run's learner, defense, buffer policy and regulariser that are plug-ins, by their keys."""
    named = {kind.key: values.get(kind.key, "") for kind in KINDS.values()}
    return {key: name for key, name in named.items() if plugins.is_plugin(name)}


def learner_with_plugins(values: Mapping[str, Any]) -> str:
    """A run's learner and its other plug-in methods, as a message names them."""
    return " with ".join(dict.fromkeys([values["learner.name"], *plugin_methods(values).values()]))


def is_plugins_own(key: str, values: Mapping[str, Any]) -> bool:
    """Whether a setting is one that a plug-in of this run declares. Nothing is imported."""
    kind = KINDS.get(key.partition(".")[0])
    return bool(kind and kind.owns(key) and plugins.is_plugin(values.get(kind.key, "")))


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
