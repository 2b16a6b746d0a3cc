"""The keys of a study, where each method reads its own settings by its own types and bounds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from arcl_tune.config.key import Key
from arcl_tune.config.keys import DEFAULTS, KEYS, Values, collect_keys, keys_of
from arcl_tune.config.kinds import Kind
from arcl_tune.config.nodes import Node
from arcl_tune.config.settings import KINDS
from arcl_tune.config.space import Dimension, read_dimension
from arcl_tune.config.sweep_fields import for_preset
from arcl_tune.errors import InputError

Methods = dict[Kind[Any], list[str]]
"""The methods of each kind that some runs may have."""

Nodes = Mapping[str, Node]
Read = Callable[[Node, Key], Any]


def methods_of(values: Mapping[str, Any]) -> Methods:
    """The methods of one run."""
    return {kind: [values.get(kind.key, DEFAULTS[kind.key])] for kind in KINDS.values()}


def methods_named(part: Node, preset: str) -> Methods:
    """The methods that a part of a study names. A plug-in is imported, and its settings checked."""

    def to_method(kind: Kind[Any], text: str) -> str:
        name: str = KEYS[kind.key].parse(text)
        kind.model(name)
        return name

    return {
        kind: [item.scalar(partial(to_method, kind)) for item in for_preset(node, preset).items()]
        for kind in KINDS.values()
        for node in part.find(kind.key)
    }


def keys_with(runs: Iterable[Methods]) -> dict[str, Key]:
    """Every setting by its dotted key, with those of these runs' plug-ins."""
    named = ((kind.section, name) for run in runs for kind in run for name in run[kind])
    return collect_keys(dict.fromkeys(named))


def _read_value(node: Node, key: Key) -> Any:
    return key.read(node)


def shared_key(
    key: str, node: Node, runs: Iterable[Methods], read: Read = _read_value
) -> Key | None:
    """The key by which to read what these runs are given; None unless it is some method's own.

    Raises an InputError, with the method's name, unless all that read it take it and agree.
    """
    kind = KINDS.get(key.partition(".")[0])
    if not (kind and kind.owns(key)):
        return None
    readings = {}
    for name in dict.fromkeys(name for run in runs for name in run[kind]):
        if own := keys_of(kind.section, name).get(key):
            try:
                readings[name] = own, read(node, own)
            except InputError as error:
                raise InputError(f"{error} (as {name} reads this setting)") from None
    if not readings:
        return None
    # Whole numbers are preferred, since they suit a method that takes any number too.
    first = min(readings, key=lambda name: readings[name][0].type is not int)
    for name, (_, reading) in readings.items():
        if reading != readings[first][1]:
            raise node.error(
                f"{first} reads this as {readings[first][1]}, but {name} as {reading}; give "
                "values that suit both, or make each of them a variant with its own"
            )
    return readings[first][0]


def read_values(nodes: Nodes, runs: Sequence[Methods], known: Mapping[str, Key]) -> Values:
    """The values that all of these runs are given."""
    return {k: (shared_key(k, node, runs) or known[k]).read(node) for k, node in nodes.items()}


class StudyKeys:
    """Reads a study's settings, each by the methods of the runs that it is given to.

    Args:
        shared: The parts that apply to every variant. A later one overrides an earlier one.
    """

    def __init__(self, shared: Sequence[Node], variants: Nodes, preset: str) -> None:
        named = [methods_named(part, preset) for part in shared]
        own = {name: methods_named(part, preset) for name, part in variants.items()}
        self.known = keys_with([*named, *own.values()])
        self.variants = {name: part.dotted(self.known) for name, part in variants.items()}
        common = methods_of({}) | {kind: names for each in named for kind, names in each.items()}
        self._methods = {name: common | each for name, each in own.items()} or {"": common}

    def fixed_values(self, nodes: Nodes) -> Values:
        return {key: self._key(key, node).read(node) for key, node in nodes.items()}

    def variant_values(self) -> dict[str, Values]:
        return {
            name: read_values(nodes, [self._methods[name]], self.known)
            for name, nodes in self.variants.items()
        }

    def for_grid(self, nodes: Nodes) -> dict[str, Key]:
        """The keys by which to read a grid."""
        return {key: self._key(key, node, read_dimension) for key, node in nodes.items()}

    def space(self, nodes: Nodes) -> tuple[dict[str, Dimension], dict[str, dict[str, Dimension]]]:
        """The space, and by variant, the dimensions that its methods read otherwise."""
        space, own_spaces = {}, dict[str, dict[str, Dimension]]()
        for key, node in nodes.items():
            read = {
                name: read_dimension(node, own)
                for name, methods in self._takers(key).items()
                if (own := shared_key(key, node, [methods], read_dimension))
            }
            dimensions = read.values() or [read_dimension(node, self.known[key])]
            space[key] = max(dimensions, key=lambda dimension: dimension.size)
            for name in (name for name in read if str(read[name]) != str(space[key])):
                own_spaces.setdefault(name, {})[key] = read[name]
        return space, own_spaces

    def for_start(self, node: Node) -> dict[str, Key]:
        """The keys by which to read a search's starting points."""
        points = [] if node.content in ("", []) else [p.dotted(self.known) for p in node.items()]
        return self.known | {k: self._key(k, item) for p in points for k, item in p.items()}

    def _key(self, key: str, node: Node, read: Read = _read_value) -> Key:
        return shared_key(key, node, self._takers(key).values(), read) or self.known[key]

    def _takers(self, key: str) -> dict[str, Methods]:
        """The methods of each variant that does not set the key itself."""
        return {n: each for n, each in self._methods.items() if key not in self.variants.get(n, ())}
