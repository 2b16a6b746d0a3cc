"""The files that some modules load: those of arcl-tune's core, and the user's own."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from arcl_tune.config import imports, sources
from arcl_tune.config.sources import CORE_AT_START, PACKAGE, Module, Source

MISSING = Source("missing", frozenset())


class ImportGraph:
    """Follows imports through the files as they are on disk. Each file is read only once."""

    def __init__(self) -> None:
        self._sources: dict[Path, Source] = {}
        self._modules: dict[str, Module | None] = {}

    def source(self, file: Path) -> Source:
        if file not in self._sources:
            try:
                self._sources[file] = sources.parse(file.read_bytes())
            except OSError:
                self._sources[file] = MISSING
        return self._sources[file]

    def find(self, name: str) -> Module | None:
        """Where a module is. Nothing is imported."""
        if name not in self._modules:
            package, _, last = name.rpartition(".")
            if not package:
                self._modules[name] = sources.find_top_level(name) if name else None
            else:
                parent = self.find(package)
                self._modules[name] = parent and sources.find_within(parent.folders, last)
        return self._modules[name]

    def files(
        self,
        roots: Iterable[str],
        loads: imports.Loads | None = None,
        without: Collection[str] = (),
    ) -> dict[Path, str]:
        """The files that these modules load, directly or not, with their modules' names.

        Installed packages are left out, but for those of the roots. `loads` adds the imports that
        were seen to happen. The modules in `without` are not entered.
        """
        roots = list(roots)
        own = {root.partition(".")[0] for root in roots}.difference(sources.RECORDED_BY_VERSION)
        found: dict[Path, str] = {}
        waiting = [module for root in roots for module in self._along(root, own)]
        while waiting:
            file, name = waiting.pop()
            if file in found or name in without:
                continue
            found[file] = name
            package = name if file.name == "__init__.py" else name.rpartition(".")[0]
            for imported in self.source(file).imports:
                waiting += self._along(_absolute(imported, package), own)
            if loads is not None:  # last, so that a file is named as `import` finds it
                seen = imports.loaded_by(file, loads).items()
                waiting[:0] = [(f, n) for f, n in seen if _is_users(f, n, own)]
        return found

    def _along(self, name: str, own: set[str]) -> Iterator[tuple[Path, str]]:
        """A module and the packages above it, as far as they exist and count."""
        parts = name.split(".")
        for length in range(1, len(parts) + 1):
            if not (module := self.find(name := ".".join(parts[:length]))):
                return
            if not (file := module.file):
                continue
            if parts[0] == PACKAGE.name:
                if file in CORE_AT_START or file.is_relative_to(PACKAGE / "core"):
                    yield file, name
            elif not _is_users(file, name, own):
                return
            elif file.suffix == ".py":
                yield file, name


def _is_users(file: Path, name: str, own: set[str]) -> bool:
    return name.partition(".")[0] in own or not sources.is_library(file)


def _absolute(name: str, package: str) -> str:
    """The full name of a module that a file of this package imports."""
    if not (dots := len(name) - len(name.lstrip("."))):
        return name
    return ".".join([package.rsplit(".", dots - 1)[0], name[dots:]])
