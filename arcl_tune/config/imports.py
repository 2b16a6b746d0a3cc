"""What this process has imported of the user's own code, and from which content.

Reading a file shows neither an import whose name is computed, nor that the file was edited after
it was imported. Both are noted here while a plug-in loads or runs.
"""

import importlib
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from arcl_tune.config.sources import PACKAGE, RECORDED_BY_VERSION, is_library, parse

# By the file and the line that asked for them: the names and files of modules.
Loads = defaultdict[Path, dict[int, dict[Path, str]]]

_executed: dict[Path, tuple[object, bytes]] = {}  # a module's spec, and the content that it ran
_loads: list[Loads] = [defaultdict(dict)]  # this process's, then those of each open watch
_own_packages: set[str] = set()
_machinery: Any = importlib._bootstrap
_import, _execute = _machinery._gcd_import, SourceFileLoader.exec_module


def count_as_own(package: str) -> None:
    """Watch a plug-in's own package even where it is installed."""
    if package not in (*RECORDED_BY_VERSION, PACKAGE.name):
        _own_packages.add(package)


@contextmanager
def watching() -> Iterator[Loads]:
    """Note which of the user's modules the block loads, even if they were imported before."""
    # Every `import_module` goes through this function, however it was itself imported.
    _machinery._gcd_import = _watched_import
    SourceFileLoader.exec_module = _watched_execute  # type: ignore[method-assign, assignment]
    loads: Loads = defaultdict(dict)
    _loads.append(loads)
    try:
        yield loads
    finally:
        _loads[:] = [other for other in _loads if other is not loads]
        if len(_loads) == 1:
            _machinery._gcd_import = _import
            SourceFileLoader.exec_module = _execute  # type: ignore[method-assign]


def loaded_by(file: Path, loads: Loads) -> dict[Path, str]:
    """The modules that a file's code loaded in a watch, with their names.

    A line that did not run there counts with all that it loaded before, as it may have kept it.
    """
    by_line = _loads[0].get(file, {}) | loads.get(file, {})
    return {path: name for modules in by_line.values() for path, name in modules.items()}


def executed_content(file: Path) -> bytes | None:
    """The content with which a file was last imported in a watch, if it was."""
    return _executed[file][1] if file in _executed else None


def is_any_rewritten() -> bool:
    """Whether a file that was imported in a watch has other content by now."""
    return any(not f.is_file() or f.read_bytes() != was for f, (_, was) in _executed.items())


def forget_edited(modules: dict[Path, str], unwatched_since: float = math.inf) -> None:
    """Drop all of these modules if one is older than its file, so that they are imported again.

    A module that was imported outside a watch counts as older if its file has been written since
    the time `unwatched_since`.
    """
    if not any(_is_edited(file, name, unwatched_since) for file, name in modules.items()):
        return
    for file, name in modules.items():
        _executed.pop(file, None)
        _loads[0].pop(file, None)
        if _file_of(name) == file:
            module, (package, _, attribute) = sys.modules.pop(name), name.rpartition(".")
            if getattr(sys.modules.get(package), attribute, None) is module:
                delattr(sys.modules[package], attribute)


def _is_edited(file: Path, name: str, unwatched_since: float) -> bool:
    is_loaded = _file_of(name) == file
    if is_loaded and file in _executed and _executed[file][0] is not sys.modules[name].__spec__:
        del _executed[file]  # the user has reloaded it
    try:
        if file in _executed:
            return parse(_executed[file][1]) != parse(file.read_bytes())
        return is_loaded and file.stat().st_ctime > unwatched_since
    except OSError:
        return True


def _file_of(name: str) -> Path | None:
    file = getattr(sys.modules.get(name), "__file__", None)
    return Path(file).absolute() if isinstance(file, str) else None


def is_users(name: str, file: Path) -> bool:
    """Whether a module is the user's: a plug-in's own, or neither arcl-tune's nor a library's."""
    is_own = name.partition(".")[0] in _own_packages or not is_library(file)
    return is_own and file.suffix == ".py" and not file.resolve().is_relative_to(PACKAGE)


def _watched_import(name: str, package: str | None = None, level: int = 0) -> ModuleType:
    module = _import(name, package, level)
    name = getattr(module, "__name__", name)
    if (file := _file_of(name)) and is_users(name, file):
        _note(name, file)
    return module


def _watched_execute(loader: SourceFileLoader, module: ModuleType) -> None:
    if not is_users(loader.name, file := Path(loader.path).absolute()):
        return _execute(loader, module)
    _note(loader.name, file)
    _executed[file] = (module.__spec__, content := file.read_bytes())
    if is_library(file):
        return _execute(loader, module)
    # Not from cached bytecode, which misses an edit of equal length within the same second.
    exec(loader.source_to_code(content, loader.path), module.__dict__)
    return None


def _note(name: str, file: Path) -> None:
    """Note a module under the innermost line of the user's code that is running, if any."""
    frame: FrameType | None = sys._getframe()
    while frame:
        caller, place = frame.f_globals.get("__name__") or "", frame.f_code.co_filename
        if caller.startswith(f"{PACKAGE.name}.") and caller != __name__:
            return
        if is_users(caller, path := Path(place).absolute()):
            for loads in _loads:
                loads[path].setdefault(frame.f_lineno, {})[file] = name
            return
        frame = frame.f_back
