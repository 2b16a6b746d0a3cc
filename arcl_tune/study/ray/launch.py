"""What a command hands to Ray's driver, and that to every worker."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.study.store.provenance import code_versions
from arcl_tune.study.store.records import RunRecord

TURNS_PER_TUNER = 100  # runs for each slot; the last turn before a fresh Tuner is partly idle


@dataclass(frozen=True)
class AttackPlan:
    name: str
    images: int | None  # at most; None for all
    runs: list[tuple[int, int]]  # trials' numbers, and seeds

    def images_of(self, run: RunRecord, benchmark: Benchmark) -> int:
        """Never fewer than this attack has had before."""
        done = run.attacks.get(self.name)
        return max(len(benchmark.scored.labels[: self.images]), done.images if done else 0)

    def is_met_by(self, run: RunRecord, benchmark: Benchmark) -> bool:
        """A result without a worst case must be scored again."""
        done = run.attacks.get(self.name)
        return bool(done and done.worst_faa and done.images >= self.images_of(run, benchmark))


@dataclass(frozen=True)
class Launch:
    study_path: Path
    benchmarks: dict[str, Benchmark]  # by digest
    attack: AttackPlan | None = None  # without one, the study's runs are trained
    address: str | None = None  # without one, a private Ray is started
    versions: dict[str, str] = field(default_factory=code_versions)
    turns_per_tuner: int = field(default_factory=lambda: TURNS_PER_TUNER)
    home: Path = field(default_factory=Path.home)
    directory: Path = field(default_factory=Path.cwd)

    def enter_callers_folders(self) -> None:
        """On a worker, so that a plug-in finds the files and caches that it finds under `train`."""
        if os.access(self.home, os.X_OK):
            os.environ["HOME"] = str(self.home)
        if os.access(self.directory, os.X_OK):
            os.chdir(self.directory)
