"""What a run's record keeps of each attack by `evaluate`."""

from datetime import datetime

from pydantic import BaseModel


class AttackRecord(BaseModel):
    """A finished evaluation of the final model. Its scores are among the run's metrics."""

    finished_at: datetime
    seconds: float
    images: int
    task_images: list[int] = []  # how many of them each task has
    is_on_every_image: bool = False
    pgd_faa: dict[str, float]  # by scenario: the run's own PGD-20, on these images
    worst_faa: dict[str, float] = {}  # by scenario: under that and every attack that had them all
    broken: dict[str, dict[str, int]]  # by scenario and stage: the examples that it broke first
    warnings: list[str]
    environment: dict[str, str]
    code: dict[str, str] = {}  # of the attack
