"""The kinds of method that one setting chooses, by a built-in name or as module:Class."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Any, Generic, TypeVar, get_args, get_type_hints

from arcl_tune.config import plugins
from arcl_tune.config.key import Key
from arcl_tune.config.section import MethodSettings, Need, NormName
from arcl_tune.errors import InputError

Model = TypeVar("Model", bound=MethodSettings)


@dataclass(frozen=True, eq=False)
class Kind(Generic[Model]):
    """Learners, defenses, buffer policies or regularisers."""

    key: str  # the setting that names the method
    built_in: Mapping[str, type[Model]]
    base: type[Model]  # of a plug-in's settings

    @property
    def section(self) -> str:
        return self.key.partition(".")[0]

    @property
    def field(self) -> str:
        return self.key.partition(".")[2]

    def owns(self, key: str) -> bool:
        """Whether a setting belongs to single methods of this kind, and not to all of them."""
        section, _, name = key.partition(".")
        return section == self.section and name not in self.base.model_fields

    def model(self, name: str) -> type[Model]:
        """A method's settings class. A plug-in annotates `settings` with it, or inherits that."""
        return self.built_in.get(name) or _declared_by(plugins.load(name), self)

    def implementation(self, name: str) -> Any:
        """Import the class that implements a method."""
        if name in self.built_in:
            return self.built_in[name].load_implementation()
        return plugins.load(name)


@cache
def _declared_by(method: type, kind: Kind[Model]) -> type[Model]:
    model = _annotated(method, kind)
    if not (isinstance(model, type) and issubclass(model, kind.base)):
        base = kind.base.__name__
        raise InputError(
            f"{method!r} must be a subclass of arcl_tune.plugin.{base.removesuffix('Settings')}, "
            f"and its `settings` must be annotated with a subclass of {base}"
        )
    ours = (c for c in getattr(method, "__mro__", ()) if c.__module__.startswith("arcl_tune."))
    if (parent := next(ours, None)) and not issubclass(model, needed := _annotated(parent, kind)):
        raise InputError(
            f"{method!r} subclasses {parent.__name__}, so its settings must subclass "
            f"{needed.__name__}"
        )
    _check_fields(model, kind)
    _check_declarations(model)
    return model


def _annotated(method: type, kind: Kind[Any]) -> Any:
    """The annotation of `settings`. Of several classes, the first is the method's own."""
    with plugins.calling(f"reading the annotations of {method!r}"):
        hint = get_type_hints(method).get("settings", kind.base)
    return get_args(hint)[0] if isinstance(hint, UnionType) else hint


def fields_added(model: type[MethodSettings], base: type[MethodSettings]) -> list[str]:
    """The fields that a settings class adds to one of its bases, or declares anew."""
    below = [each for each in model.__mro__ if each not in base.__mro__]
    declared = {name for each in below for name in inspect.get_annotations(each)}
    return [name for name in model.model_fields if name in declared]


def _check_fields(model: type[Model], kind: Kind[Model]) -> None:
    for name in fields_added(model, kind.base):
        field, info = f"{model.__name__}.{name}", model.model_fields[name]
        if name in kind.base.model_fields:
            raise InputError(
                f"{field} would replace the setting {kind.section}.{name}; give it another name"
            )
        if name in kind.base.__class_vars__:
            raise InputError(
                f"{field} describes the method and is not a setting; assign it without a type, "
                f"as in {name} = {info.default!r}"
            )
        if info.is_required():
            raise InputError(f"{field} needs a default value")
        Key.of(info, field)


def _check_declarations(model: type[MethodSettings]) -> None:
    """Refuse a mistyped word, which would otherwise declare nothing."""
    for name, words in (("needs", Need), ("lacks", Need), ("norms", NormName)):
        declared = getattr(model, name, ())
        if isinstance(declared, str) or not set(declared) <= set(get_args(words)):
            raise InputError(
                f"{model.__name__}.{name} is {declared!r}, but it must list words from "
                f"{get_args(words)}"
            )
