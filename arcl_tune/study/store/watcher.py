"""Follow a running study, with time and memory that hardly grow with its size."""

import os
from collections.abc import Iterator

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.snapshot import Trial

Version = tuple[int, int, int] | None


class Watcher:
    """Reads only the records of a study that have changed since it last looked."""

    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder
        self.study = folder.read_study()
        self._run_files: list[list[str]] = []  # by trial
        self._seen: dict[int, list[Version]] = {}

    def changed(self) -> Iterator[Trial]:
        """The trials whose records are new or have changed since they were last yielded."""
        folder, seeds = self._folder, self.study.spec.seeds
        while folder.trial_file(number := len(self._run_files)).exists():
            trial = folder.read_trial(number)
            self._run_files.append([str(folder.run_file(trial, seed)) for seed in seeds])
        for number, files in enumerate(self._run_files):
            versions = [_version(file) for file in files]
            if self._seen.get(number) != versions:
                yield folder.read_with_runs(self.study, folder.read_trial(number))
                self._seen[number] = versions

    def forget(self, number: int) -> None:
        """Make `changed` yield this trial again."""
        self._seen.pop(number, None)


def _version(file: str) -> Version:
    try:
        stat = os.stat(file)  # noqa: PTH116 (a Path for each run is far slower)
    except FileNotFoundError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size
