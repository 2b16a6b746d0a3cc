"""Which examples an attack has broken so far. This is what an evaluation resumes from."""

from pathlib import Path

from pydantic import Field

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import Record, TrialRecord


class Outcomes(Record):
    """Examples are rows of the scored images."""

    steps: int  # each is one stage of the attack on one batch
    steps_done: int = 0
    seconds: float = 0
    broken: dict[str, dict[str, list[int]]] = Field(default_factory=dict)  # by scenario, stage
    stalled: dict[str, list[int]] = Field(default_factory=dict)  # by scenario: without a gradient


def outcomes_name(attack: str, images: int) -> str:
    return f"attacks/{attack}-{images}.json"


def attack_progress(folder: StudyFolder, trial: TrialRecord, seed: int, attack: str) -> float:
    """The share done of an evaluation that is under way, and otherwise 0."""
    paths: list[Path] = sorted(folder.run_folder(trial, seed).glob(f"attacks/{attack}-*.json"))
    shares = ((o := folder.read(path, Outcomes)).steps_done / max(1, o.steps) for path in paths)
    return max((share for share in shares if share < 1), default=0)
