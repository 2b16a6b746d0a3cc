"""Python source files, read without running them: their digests, imports and places."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).resolve().parents[1]
# A process keeps the code that it has imported, so its own is noted before a file can be edited.
CORE_AT_START = {
    path: path.read_bytes()
    for path in (PACKAGE / "metrics.py", *(PACKAGE / "core").rglob("[!.]*.py"))
}
RECORDED_BY_VERSION = ("torch", "torchvision")  # libraries, even where a plug-in is one of theirs
_STANDARD_LIBRARY = Path(ast.__file__).parent
_NEVER_IMPORTED_IF = {"__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING"}


class Source(NamedTuple):
    """What a file's code is, whatever its comments, docstrings and layout."""

    digest: str
    imports: frozenset[str]  # anywhere in the file; a relative one starts with dots


class Module(NamedTuple):
    """Where a module is. A namespace package has folders and no file."""

    file: Path | None
    folders: tuple[Path, ...] = ()


@lru_cache(maxsize=4096)
def parse(content: bytes) -> Source:
    """Read a file's content. The digest is the same under every version of Python."""
    words: list[str] = []
    imports: set[str] = set()
    try:
        _walk(ast.parse(content), words, imports)
    except (SyntaxError, ValueError, RecursionError):
        words = [content.hex()]
    return Source(hashlib.sha256(" ".join(words).encode()).hexdigest()[:16], frozenset(imports))


def _walk(node: object, words: list[str], imports: set[str]) -> None:
    if isinstance(node, list):
        for item in node:
            _walk(item, words, imports)
    elif not isinstance(node, ast.AST):
        words.append(ascii(node))
    elif isinstance(node, ast.Constant):
        words.append(ascii(node.value))
    elif not _does_nothing(node):
        imports.update(_imported_by(node))
        is_skipped = isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_IMPORTED_IF
        words.append(f"({type(node).__name__}")
        for name in node._fields:
            # Later versions of Python add fields, which are empty in code that ran before.
            value = getattr(node, name, None)
            if name == "body" or (name != "ctx" and value not in (None, [])):
                words.append(name)
                _walk(value, words, set() if is_skipped and name == "body" else imports)
        words.append(")")


def _does_nothing(node: ast.AST) -> bool:
    """Whether a node is a docstring, `...` or `pass`."""
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _imported_by(node: ast.AST) -> Iterator[str]:
    """The modules that a node may import. In `from a import b`, b may be a module."""
    match node:
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module, names, level):
            prefix = "." * level + (f"{module}." if module else "")
            yield from (prefix + alias.name for alias in names)
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
            [ast.Constant(str(name)), *_],
        ):
            yield name


@cache
def is_library(file: Path) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return is_installed or file.is_relative_to(_STANDARD_LIBRARY)


def find_top_level(name: str) -> Module | None:
    """Find a module without a dot in its name, as `import` would, or in the working directory."""
    if name == PACKAGE.name:
        return find_within((PACKAGE.parent,), name)
    try:
        spec = importlib.util.find_spec(name) if name != "__main__" else None
    except (ImportError, ValueError):  # a module that was made by hand has no spec
        return None
    if spec is None:
        return None if name in sys.modules else find_within((Path.cwd(),), name)
    file = Path(spec.origin).absolute() if spec.origin and spec.has_location else None
    return Module(file, tuple(Path(f).absolute() for f in spec.submodule_search_locations or ()))


def find_within(folders: tuple[Path, ...], name: str) -> Module | None:
    """Find a module in the folders of its package."""
    for folder in folders:
        if (file := folder / name / "__init__.py").is_file():
            return Module(file, (file.parent,))
        if (file := folder / f"{name}.py").is_file():
            return Module(file)
    portions = tuple(folder / name for folder in folders if (folder / name).is_dir())
    return Module(None, portions) if portions else None
