"""Notice that a study's code is edited while it runs, so that no run starts with other code."""

from pathlib import Path

from arcl_tune.config.keys import Values
from arcl_tune.study.store.code import ATTACK_ROOTS, CodeOnDisk, Roots, files_of_study
from arcl_tune.study.store.records import RunRecord, StudyRecord


class CodeWatch:
    """The files that a launch's runs load, with the digests that they had when it began."""

    def __init__(self, study: StudyRecord, branches: list[Values], is_attack: bool) -> None:
        disk, self._is_attack = CodeOnDisk(), is_attack
        files = files_of_study(branches, disk) | (disk.files(ATTACK_ROOTS) if is_attack else {})
        launched = {} if is_attack else study.digests
        self._files: dict[str, tuple[Path, str]] = {
            key: (file, launched.get(key) or disk.digest(file)) for key, file in files.items()
        }

    def add(self, run: RunRecord) -> None:
        """Watch also the files that a run has imported by a computed name."""
        if self._is_attack or not run.code or not run.is_settled or run.kept_with:
            return
        for key in run.code.keys() - self._files.keys():
            if file := CodeOnDisk().find(key, Roots.of(run.settings)):
                self._files[key] = (file, run.code[key])

    def edited(self) -> list[str]:
        disk = CodeOnDisk()
        return [key for key, (file, digest) in self._files.items() if disk.digest(file) != digest]
