"""The code of a run: a digest for each file of the core and of the user's that it loads.

A file's key is its path from the folder that it is imported from, such as `mine.py` or
`arcl_tune/core/trainer.py`, so it stays the same when a project is moved.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from arcl_tune.config import imports, plugins
from arcl_tune.config.backbones import backbone_facts
from arcl_tune.config.import_graph import MISSING, ImportGraph
from arcl_tune.config.settings import COMPONENTS, KINDS
from arcl_tune.config.sources import CORE_AT_START, PACKAGE, parse
from arcl_tune.errors import InputError
from arcl_tune.study.store.identity import plugins_of
from arcl_tune.study.store.records import Code, RunRecord, StudyRecord, TrialRecord

_CORE = "arcl_tune.core"
_DIAGNOSTICS = f"{_CORE}.diagnostics"
_RECORDER = f"{_DIAGNOSTICS}.head_gradients"  # the only one that runs during training
# The readers of datasets are left out, since the digest of the images stands for them.
_READERS = [
    f"{_CORE}.data.{file.stem}"
    for file in CORE_AT_START
    if file.parent.name == "data" and file.stem not in ("__init__", "arrays", "benchmark")
]


class Roots(NamedTuple):
    """The modules from which all of a run's code is loaded."""

    built_in: tuple[str, ...]
    plugins: tuple[str, ...]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Roots":
        methods = [
            *(kind.built_in.get(values.get(kind.key, "")) for kind in KINDS.values()),
            *(part for name, part in COMPONENTS.items() if values.get(f"{name}.enabled")),
        ]
        names = ["trainer", *(m.implementation for m in methods if m and m.implementation)]
        if backbone := backbone_facts(values["backbone.name"]):
            names.append(f"backbones.{backbone.implementation}")
        modules = [f"{_CORE}.{plugins.module_of(name)}" for name in names]
        modules += [_RECORDER] if values.get("record.head_gradients") else []
        return cls(tuple(modules), tuple(map(plugins.module_of, plugins_of(values).values())))


ATTACK_ROOTS = Roots((f"{_CORE}.attacks.stages", f"{_CORE}.attacks.scoring"), ())


class CodeOnDisk:
    """The code that would train a run here and now. It reads each file once, and imports none."""

    def __init__(self) -> None:
        self._graph = ImportGraph()
        self._files: dict[Roots, dict[str, Path]] = {}

    def files(self, roots: Roots, loads: imports.Loads | None = None) -> dict[str, Path]:
        """The files by key. `loads` adds those that a running plug-in was seen to import."""
        if loads is None and roots in self._files:
            return self._files[roots]
        without = _READERS if _RECORDER in roots.built_in else [*_READERS, _DIAGNOSTICS, _RECORDER]
        found = self._graph.files([*roots.built_in, *roots.plugins], loads, without)
        homes = self._homes(roots)
        files = dict(sorted((self._key(file, name, homes), file) for file, name in found.items()))
        return files if loads is not None else self._files.setdefault(roots, files)

    def digest(self, file: Path) -> str:
        return self._graph.source(file).digest

    def code(self, roots: Roots, recorded: Iterable[str] = ()) -> Code:
        """The digests by key, with those of the files that a run has recorded."""
        code = {key: self.digest(file) for key, file in self.files(roots).items()}
        for key in recorded:
            if key not in code:
                code[key] = self.digest(file) if (file := self.find(key, roots)) else MISSING.digest
        return code

    def changes(self, values: Mapping[str, Any], recorded: Code) -> Code:
        """The files that are not as a run with these settings recorded them, as they are now."""
        code = self.code(Roots.of(values), recorded)
        return {key: digest for key, digest in sorted(code.items()) if recorded.get(key) != digest}

    def find(self, key: str, roots: Roots) -> Path | None:
        """The file that has a key, if there is one."""
        if not is_core(key):
            for home in self._homes(roots):
                if (home / key).is_file():
                    return home / key
        module = self._graph.find(
            key.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        )
        return module and module.file

    def key_of(self, module: str, roots: Roots) -> str:
        """The key of a plug-in's own module."""
        found = self._graph.find(module)
        file = (found and found.file) or Path(f"{module}.py")
        return self._key(file, module, self._homes(roots))

    def _homes(self, roots: Roots) -> list[Path]:
        """The folders from which the plug-ins are imported."""
        homes = (self._home(name) for name in roots.plugins)
        return [home for home in homes if home]

    def _home(self, name: str) -> Path | None:
        if not ((module := self._graph.find(name)) and (file := module.file)):
            return None
        return file.parents[name.count(".") + (file.name == "__init__.py")]

    def _key(self, file: Path, name: str, homes: list[Path]) -> str:
        if file in CORE_AT_START:
            return file.relative_to(PACKAGE.parent).as_posix()
        if home := next((home for home in homes if file.is_relative_to(home)), None):
            return os.path.relpath(file, home)
        if (module := self._graph.find(name)) and module.file == file:
            return name.replace(".", "/") + ("/__init__.py" if module.folders else ".py")
        return os.path.relpath(file, homes[0]) if homes else file.name  # loaded by its path


def is_core(key: str) -> bool:
    return key.startswith(f"{PACKAGE.name}/")


def is_current(run: RunRecord, disk: CodeOnDisk | None = None) -> bool:
    """Whether the run has recorded its code, and that is the code that would train it now.

    To check many runs at one moment, pass the same `disk` for all.
    """
    return bool(run.code) and not (disk or CodeOnDisk()).changes(run.settings, run.code or {})


def files_of_study(branches: Iterable[Mapping[str, Any]], disk: CodeOnDisk) -> dict[str, Path]:
    """The files of runs with any of these settings, by key."""
    files: dict[str, Path] = {}
    for roots in dict.fromkeys(map(Roots.of, branches)):
        files |= disk.files(roots, defaultdict(dict) if roots.plugins else None)
    return files


def known_code(study: StudyRecord, trial: TrialRecord, run: RunRecord, disk: CodeOnDisk) -> Code:
    """The code that trained a run, as far as it is known.

    A run of format 1 has recorded none. It is taken to have the code of the first launch after
    it, unless the digest of a plug-in's named module shows otherwise.
    """
    if run.code:
        return run.code
    roots = Roots.of(run.settings)
    present = disk.code(roots)
    code = {key: study.assumed_code.get(key, digest) for key, digest in present.items()}
    for part, reference in plugins_of(run.settings).items():
        key = disk.key_of(plugins.module_of(reference), roots)
        launched = study.digests.get(reference) or trial.digests.get(part)
        if was := study.assumed_code.get(key, launched):  # this may be a digest of format 1's kind
            is_same = key in present and was == _named_digest(reference)
            code[key] = present[key] if is_same else was
    return code


def _named_digest(reference: str) -> str | None:
    try:
        return plugins.named_digest(reference)
    except InputError:
        return None


def refuse_edited_core(roots: Iterable[Roots]) -> None:
    """Raise an InputError if this process may hold older code of the core than its files do."""
    disk = CodeOnDisk()
    files = {key: file for each in set(roots) for key, file in disk.files(each).items()}
    edited = [
        key
        for key, file in files.items()
        if is_core(key) and disk.digest(file) != parse(CORE_AT_START.get(file, b"")).digest
    ]
    if edited:
        raise InputError(
            f"{', '.join(edited)} changed after this Python process had started, so it may hold "
            "the former code. Restart Python, and run the same command again."
        )
