"""What a run's record keeps of each attack by `evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from arcl_tune.config.section import NormName
from arcl_tune.config.threats import EVALUATION_STEPS, threat_of

PGD_ATTACKS = ("pgd", "adaptive")  # those that have a number of steps


@dataclass(frozen=True)
class Attack:
    """One of the attacks of `evaluate`, under one threat."""

    name: str
    norm: NormName
    eps: float
    steps: int | None  # None unless it is PGD

    @classmethod
    def as_usual(cls, name: str, settings: Mapping[str, Any]) -> "Attack":
        """The attack under a run's own threat, with the usual steps."""
        return cls(name, *threat_of(settings), EVALUATION_STEPS if name in PGD_ATTACKS else None)

    def has_threat_of(self, settings: Mapping[str, Any]) -> bool:
        return (self.norm, self.eps) == threat_of(settings)

    def key(self, settings: Mapping[str, Any]) -> str:
        """Its name in a run's record and folder, such as pgd, pgd_100 or pgd_100_l2_0.5."""
        steps = "" if self.steps in (None, EVALUATION_STEPS) else f"_{self.steps}"
        threat = "" if self.has_threat_of(settings) else f"_{self.norm}_{self.eps}"
        return self.name + steps + threat


class AttackRecord(BaseModel):
    """A finished evaluation of the final model.

    A record without `attack`, `faa` and `clean_faa` is an older one. It is of the usual attack
    that its key names, and its scores are among the run's metrics.
    """

    attack: Attack | None = None
    finished_at: datetime
    seconds: float
    images: int
    task_images: list[int] = []  # how many of them each task has
    is_on_every_image: bool = False
    faa: dict[str, float] = {}  # by scenario
    clean_faa: dict[str, float] = {}  # by scenario, on these images
    pgd_faa: dict[str, float]  # by scenario: the run's own PGD-20, on these images
    worst_faa: dict[str, float] = {}  # by scenario: under that and every attack that had them all
    broken: dict[str, dict[str, int]]  # by scenario and stage: the examples that it broke first
    warnings: list[str]
    environment: dict[str, str]
    code: dict[str, str] = {}  # of the attack
