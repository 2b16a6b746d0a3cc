"""Input as a tree of text that remembers where it was written."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from arcl_tune.errors import InputError, suggest

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    """A text, list or mapping from a study file or an option, with its place for error messages."""

    content: "str | list[Node] | dict[str, Node]"
    origin: str
    key: str = ""

    def error(self, problem: str) -> InputError:
        return InputError(": ".join(part for part in (self.origin, self.key, problem) if part))

    def scalar(self, parse: Callable[[str], T]) -> T:
        if not isinstance(self.content, str):
            shape = "list" if isinstance(self.content, list) else "mapping"
            raise self.error(f"this key takes a single value, not a {shape}")
        if not self.content.strip():
            raise self.error("this key has no value")
        try:
            return parse(self.content.strip())
        except ValueError as problem:
            raise self.error(str(problem)) from None

    def items(self) -> list["Node"]:
        """The members of a list; anything else counts as a list of one."""
        if not isinstance(self.content, list):
            return [self]
        if not self.content:
            raise self.error("the list is empty")
        return [replace(item, key=self.key) for item in self.content]

    def joined(self) -> "Node":
        """A list of single values as one text, as it is typed after --set: [a,b]."""
        if not isinstance(self.content, list):
            return self
        return replace(self, content=f"[{','.join(item.scalar(str) for item in self.items())}]")

    def find(self, key: str) -> list["Node"]:
        """What is given for one dotted key, whatever else is beside it."""
        if not isinstance(self.content, dict):
            return []
        section, _, name = key.partition(".")
        fields = self.fields()
        nested = fields[section].find(name) if name and section in fields else []
        return nested + ([fields[key]] if key in fields else [])

    def fields(self, allowed: Collection[str] | None = None) -> dict[str, "Node"]:
        if self.content == "":
            return {}
        if not isinstance(self.content, dict):
            raise self.error("this key takes 'key: value' pairs, with a space after each colon")
        fields = {
            name: replace(child, key=f"{self.key}.{name}" if self.key else name)
            for name, child in self.content.items()
        }
        for name, child in fields.items():
            if allowed is not None and name not in allowed:
                raise child.unknown(name, allowed)
        return fields

    def unknown(self, name: str, allowed: Collection[str]) -> InputError:
        if "\xa0" in name:
            return self.error("this key holds a no-break space; retype it with ordinary spaces")
        if ":" in name:
            return self.error("unknown key; put a space after the colon")
        return self.error(f"unknown key; {suggest(name, allowed)}")

    def dotted(self, keys: Collection[str]) -> dict[str, "Node"]:
        """Settings written as `a.b: 1` or as `a: {b: 1}`, by dotted key."""
        found: dict[str, Node] = {}
        for key, node in self._walk(keys, prefix=""):
            if key in found:
                raise node.error(f"{key} is given twice; it is also at {found[key].origin}")
            found[key] = node
        return found

    def _walk(self, keys: Collection[str], prefix: str) -> Iterator[tuple[str, "Node"]]:
        for name, child in self.fields().items():
            key = prefix + name
            members = [known for known in keys if known.startswith(f"{key}.")]
            if key in keys:
                yield key, child
            elif members and isinstance(child.content, dict):
                yield from child._walk(keys, prefix=f"{key}.")
            elif members:
                raise child.error(f"this is a group of settings; set one of {', '.join(members)}")
            else:
                raise child.unknown(key, keys)


def from_python(value: Any, origin: str) -> Node:
    """A Python value or an option as a node, so that it gets the same checks as a file's text."""
    if isinstance(value, Mapping):
        return Node({str(name): from_python(item, origin) for name, item in value.items()}, origin)
    if isinstance(value, Collection) and not isinstance(value, str | os.PathLike):
        return Node([from_python(item, origin) for item in value], origin)
    return Node("" if value is None else str(value), origin)
