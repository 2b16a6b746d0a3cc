"""The kinds of method that one setting chooses, by a built-in name or as module:Class."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar, get_type_hints

from arcl_tune.config import plugins
from arcl_tune.config.section import MethodSettings
from arcl_tune.errors import InputError

Model = TypeVar("Model", bound=MethodSettings)


@dataclass(frozen=True, eq=False)
class Kind(Generic[Model]):
    """Learners, defenses, buffer policies or regularisers."""

    key: str  # the setting that names the method
    built_in: Mapping[str, type[Model]]
    base: type[Model]  # of a plug-in's settings

    @property
    def field(self) -> str:
        return self.key.partition(".")[2]

    def model(self, name: str) -> type[Model]:
        """A method's settings class. A plug-in names it in the annotation of `settings`."""
        return self.built_in.get(name) or _declared_by(plugins.load(name), self)

    def implementation(self, name: str) -> Any:
        """Import the class that implements a method."""
        if name in self.built_in:
            return self.built_in[name].load_implementation()
        return plugins.load(name)


@cache
def _declared_by(method: type, kind: Kind[Model]) -> type[Model]:
    with plugins.calling(f"reading the annotations of {method!r}"):
        model = get_type_hints(method).get("settings")
    if not (isinstance(model, type) and issubclass(model, kind.base)):
        base = kind.base.__name__
        raise InputError(
            f"{method!r} must be a subclass of arcl_tune.plugin.{base.removesuffix('Settings')}, "
            f"and its `settings` must be annotated with a subclass of {base}"
        )
    for name, info in model.model_fields.items():
        if name != kind.field and info.is_required():
            raise InputError(f"{model.__name__}.{name} needs a default value")
    return model
