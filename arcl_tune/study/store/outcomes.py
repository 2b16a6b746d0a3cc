"""What `evaluate` is asked to do, and the outcomes so far, from which an attack resumes."""

from dataclasses import dataclass, replace

from pydantic import Field

from arcl_tune.config.section import NormName
from arcl_tune.config.spec import Resources
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.study.store.attack_records import Attack
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import Code, Record, RunId, RunRecord, TrialRecord

OWN_PGD = "attacks/training.json"  # the outcomes of the run's own PGD-20


@dataclass(frozen=True)
class AttackPlan:
    """An attack, its threats, the most images to run it on, and the runs that still need it."""

    name: str
    images: int | None  # None for all
    runs: list[RunId]
    eps: tuple[float, ...] = ()  # by default the run's own, or `usual_eps` under another norm
    norm: NormName | None = None  # by default the run's own
    steps: int | None = None  # by default the usual ones
    usual_eps: float = 0
    resources: Resources | None = None  # of one run's attack; by default the study's

    def attacks_on(self, run: RunRecord) -> dict[str, Attack]:
        """The attack at each ε, by its key in this run."""
        own = Attack.as_usual(self.name, run.settings)
        norm, steps = self.norm or own.norm, self.steps or own.steps
        radii = self.eps or [own.eps if norm == own.norm else self.usual_eps]
        attacks = (replace(own, norm=norm, eps=eps, steps=steps) for eps in radii)
        return {attack.key(run.settings): attack for attack in attacks}

    def images_of(self, key: str, run: RunRecord, benchmark: Benchmark) -> int:
        """How many images to attack, which is never fewer than this attack has had before."""
        done = run.every_attack.get(key)
        return max(len(benchmark.scored.labels[: self.images]), done.images if done else 0)

    def left_for(self, run: RunRecord, benchmark: Benchmark) -> dict[str, Attack]:
        """The attacks whose results the run lacks. An older one without a worst case is lacking."""

        def is_met(key: str) -> bool:
            done, images = run.every_attack.get(key), self.images_of(key, run, benchmark)
            is_whole = done and (done.worst_faa or key in run.other_threats)
            return bool(done and is_whole and done.images >= images)

        return {key: attack for key, attack in self.attacks_on(run).items() if not is_met(key)}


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
