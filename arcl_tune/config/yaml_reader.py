"""A YAML file as a tree of text with line numbers.

Built from the parser's events, because `yaml.safe_load` drops duplicate keys, forgets lines and
guesses types (`010` is 8, `1e-3` a string).
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import yaml

from arcl_tune.config.nodes import Node
from arcl_tune.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_NODES = 1_000_000  # keys, values and collections, with every alias written out
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()


def read_yaml(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a study file holds at most {MAX_BYTES // 1024} KiB")
    try:
        documents = _TreeBuilder(path, yaml.parse(content, Loader=yaml.CSafeLoader)).documents()
    except yaml.MarkedYAMLError as error:
        hint = "; the file has no-break spaces, as text from a web page may: retype them"
        raise InputError(
            _describe(path, error) + (hint if _NO_BREAK_SPACE in content else "")
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    if not documents:
        raise InputError(f"{path}: the file is empty")
    if len(documents) > 1:
        raise documents[1].error("a second document starts here; a file holds one study")
    return documents[0]


def _describe(path: Path, error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = f"{path}:{line}: this is not valid YAML: {error.problem}"
    if "cannot start any token" in problem:
        return f"{problem}, such as a tab, ` or @; indent with spaces"
    if error.context_mark and error.context_mark.line + 1 != line:
        return f"{problem} ({error.context} that starts on line {error.context_mark.line + 1})"
    return problem


class _TreeBuilder:
    """Builds nodes from the YAML parser's events, within the limits on depth and size."""

    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self._path = path
        self._events = events
        self._anchors: dict[str | None, tuple[Node, int]] = {}  # with the count of its nodes
        self._count = 0

    def documents(self) -> list[Node]:
        roots = [self._node(e, depth=0) for e in self._events if isinstance(e, yaml.NodeEvent)]
        return [root for root in roots if root.content != ""]

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        assert event.start_mark
        node = Node("", f"{self._path}:{event.start_mark.line + 1}")
        if depth > MAX_DEPTH:
            raise node.error(f"the file is nested more than {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise node.error(f"*{event.anchor} has no anchor &{event.anchor} above it")
            anchored, count = self._anchors[event.anchor]
            self._count += count
            if self._count > MAX_NODES:
                raise node.error(f"aliases expand this file to more than {MAX_NODES:,} values")
            return anchored
        before = self._count
        self._count += 1
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.implicit[0] and event.value.lower() in ("~", "null")
            node = replace(node, content="" if is_null else event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            events, items = self._children(depth)
            if number := _number_with_a_comma(events):
                raise node.error(
                    f"is {number} one number or two? Write a number without a comma, as in 5120 "
                    "or 1.5, and put a space after each comma of a list"
                )
            node = replace(node, content=items)
        else:
            node = replace(node, content=_pair_up(self._children(depth)[1]))
        self._anchors[event.anchor] = (node, self._count - before)
        return node

    def _children(self, depth: int) -> tuple[list[yaml.NodeEvent], list[Node]]:
        children, events = [], []
        while isinstance(event := next(self._events), yaml.NodeEvent):
            children.append(self._node(event, depth + 1))
            events.append(event)
        return events, children


def _number_with_a_comma(items: list[yaml.NodeEvent]) -> str | None:
    """A number such as the 5,120 in [500, 5,120]. A list without any spaces, [0,1,2], has none."""
    is_spaced, suspects = False, []
    for left, right in pairwise(items):
        assert left.end_mark and right.start_mark
        if right.start_mark.index - left.end_mark.index > 1:
            is_spaced |= right.start_mark.line == left.end_mark.line
        elif isinstance(left, yaml.ScalarEvent) and isinstance(right, yaml.ScalarEvent):
            suspects += re.findall(r"^-?\d+,\d+$", f"{left.value},{right.value}")
    return suspects[0] if is_spaced and suspects else None


def _pair_up(keys_and_values: list[Node]) -> dict[str, Node]:
    pairs: dict[str, Node] = {}
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if not isinstance(key.content, str):
            raise key.error("a key must be plain text")
        if key.content in pairs:
            raise key.error(f"{key.content}: duplicate key; first at {pairs[key.content].origin}")
        pairs[key.content] = replace(value, origin=key.origin)
    inherited: dict[str, Node] = {}
    if "<<" in pairs:
        for merged in reversed(pairs.pop("<<").items()):
            inherited |= merged.fields()
    return inherited | pairs
