"""A user's own code, named as module:callable."""

import ast
import contextlib
import hashlib
import importlib
import inspect
import math
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from arcl_tune.config import imports
from arcl_tune.config.import_graph import ImportGraph
from arcl_tune.config.sources import CORE_AT_START, is_library
from arcl_tune.errors import InputError

_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+")


def is_plugin(name: str) -> bool:
    return ":" in name


def to_reference(text: str) -> str:
    """Check that the text is a module:callable that workers can import."""
    if not _REFERENCE.fullmatch(text) or text.partition(":")[0].endswith(".py"):
        raise ValueError(f"{text!r} is not module:callable; for Net in models.py, write models:Net")
    if text.startswith("__main__:"):
        raise ValueError("a worker cannot import __main__; move the code to a module of its own")
    load_as_on_disk(text)
    return text


def module_of(reference: str) -> str:
    return reference.partition(":")[0]


def load(reference: str) -> Callable[..., Any]:
    """Import module:callable from the installed packages or the working directory."""
    module_name, _, name = reference.partition(":")
    imports.count_as_own(module_name.partition(".")[0])
    if module_name not in sys.modules:
        # Last, so that a stray file cannot replace a library here or on Ray's workers.
        if (directory := str(Path.cwd())) not in sys.path:
            sys.path.append(directory)
        importlib.invalidate_caches()
        action = f"importing {module_name} (from {directory}, or else installed)"
        with calling(action), imports.watching():
            importlib.import_module(module_name)
    module = sys.modules[module_name]
    if not callable(found := getattr(module, name, None)):
        raise InputError(f"{module!r} has no function or class {name}")
    return found


def load_as_on_disk(reference: str, unwatched_since: float = math.inf) -> None:
    """Load a plug-in. Its modules are imported again if they were edited, as in a notebook."""
    graph, name = ImportGraph(), module_of(reference)
    is_installed = (module := graph.find(name)) and module.file and is_library(module.file)
    if not is_installed or imports.is_any_rewritten():  # a large package takes seconds to read
        files = graph.files([name], loads=defaultdict(dict))
        users = {file: name for file, name in files.items() if file not in CORE_AT_START}
        imports.forget_edited(users, unwatched_since)
    load(reference)


@contextlib.contextmanager
def calling(action: str) -> Iterator[None]:
    """Report a plug-in's exception as bad input, and keep its prints off standard output."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        place = f" at {line}" if (line := users_line(error)) else ""
        raise InputError(f"{action} failed{place}: {type(error).__name__}: {error}") from error


def users_line(error: BaseException) -> str | None:
    """FILE:LINE of the deepest frame in the user's code, of an error or else of its cause."""
    for each in filter(None, (error, error.__cause__)):
        for frame, line in reversed(list(traceback.walk_tb(each.__traceback__))):
            module, file = frame.f_globals.get("__name__") or "", Path(frame.f_code.co_filename)
            if imports.is_users(module, file):
                return f"{file}:{line}"
    return None


def named_digest(reference: str) -> str:
    """A hash of the named module and the callable's own, which is all that format 1 recorded."""
    found, digest = load(reference), hashlib.sha256()
    modules = (sys.modules[module_of(reference)], inspect.getmodule(found))
    for file in dict.fromkeys(getattr(module, "__file__", None) for module in modules):
        if file and file.endswith(".py"):
            digest.update(ast.unparse(ast.parse(Path(file).read_bytes())).encode())
    return digest.hexdigest()[:16]
