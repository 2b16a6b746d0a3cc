"""What a command hands to Ray's driver, and the driver hands to every worker."""

import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.study.store.outcomes import AttackPlan
from arcl_tune.study.store.provenance import code_versions

TURNS_PER_TUNER = 100  # runs for each slot; the last turn before a fresh Tuner is partly idle


@dataclass(frozen=True)
class Launch:
    """One command's work on a study: the data, what to do, and where to do it."""

    study_path: Path
    benchmarks: dict[str, Benchmark]  # by digest
    attack: AttackPlan | None = None  # without one, the study's runs are trained
    address: str | None = None  # without one, a private Ray is started
    versions: dict[str, str] = field(default_factory=code_versions)
    turns_per_tuner: int = field(default_factory=lambda: TURNS_PER_TUNER)
    home: Path = field(default_factory=Path.home)
    directory: Path = field(default_factory=Path.cwd)

    def enter_callers_folders(self) -> None:
        """Give a worker the caller's HOME and directory, where a plug-in may keep its files."""
        if os.access(self.home, os.X_OK):
            os.environ["HOME"] = str(self.home)
        if os.access(self.directory, os.X_OK):
            os.chdir(self.directory)

    @contextmanager
    def in_callers_folders(self) -> Iterator[None]:
        """Enter those folders for a while, as the driver does for a plug-in sampler."""
        home = Path.home()
        with chdir(Path.cwd()):
            self.enter_callers_folders()
            try:
                yield
            finally:
                os.environ["HOME"] = str(home)
