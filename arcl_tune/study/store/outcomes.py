"""What `evaluate` is asked to do, and the outcomes so far, from which an attack resumes."""

from dataclasses import dataclass

from pydantic import Field

from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import Code, Record, RunId, RunRecord, TrialRecord

OWN_PGD = "attacks/training.json"  # the outcomes of the run's own PGD-20


@dataclass(frozen=True)
class AttackPlan:
    """An attack, the most images to run it on, and the runs that still need it."""

    name: str
    images: int | None  # None for all
    runs: list[RunId]

    def images_of(self, run: RunRecord, benchmark: Benchmark) -> int:
        """How many images to attack, which is never fewer than this attack has had before."""
        done = run.attacks.get(self.name)
        return max(len(benchmark.scored.labels[: self.images]), done.images if done else 0)

    def is_met_by(self, run: RunRecord, benchmark: Benchmark) -> bool:
        """Whether the run has this result. An older one without a worst case does not count."""
        done = run.attacks.get(self.name)
        return bool(done and done.worst_faa and done.images >= self.images_of(run, benchmark))


class Outcomes(Record):
    """The examples that an attack has broken so far, as rows of the scored images."""

    steps: int  # each is one stage of the attack on one batch
    steps_done: int = 0
    seconds: float = 0
    broken: dict[str, dict[str, list[int]]] = Field(default_factory=dict)  # by scenario, stage
    stalled: dict[str, list[int]] = Field(default_factory=dict)  # by scenario: without a gradient
    code: Code = Field(default_factory=dict)  # of the attack

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """How many examples were broken, by scenario and stage."""
        return {
            scenario: {stage: len(rows) for stage, rows in stages.items()}
            for scenario, stages in self.broken.items()
        }


def outcomes_name(attack: str, images: int) -> str:
    return f"attacks/{attack}-{images}.json"


def attack_progress(folder: StudyFolder, trial: TrialRecord, seed: int, attack: str) -> float:
    """The share done of an evaluation that is under way, and otherwise 0."""
    paths = folder.run_folder(trial, seed).glob(f"attacks/{attack}-*.json")
    shares = ((o := folder.read(path, Outcomes)).steps_done / max(1, o.steps) for path in paths)
    return max((share for share in shares if share < 1), default=0)
