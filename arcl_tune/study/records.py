"""The JSON records that a study folder holds."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from arcl_tune.config.keys import Values
from arcl_tune.config.resolve import fingerprint
from arcl_tune.config.settings import Precision, Split
from arcl_tune.config.spec import StudySpec

FORMAT = 1

Status = Literal["finished", "diverged", "failed", "unfinished"]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]*$")]  # it becomes part of a path


def now() -> datetime:
    return datetime.now(UTC)


class Record(BaseModel):
    format: int = FORMAT


class StudyRecord(Record):
    id: str = Field(pattern=r"^[0-9a-f]+$")
    created_at: datetime
    spec: StudySpec
    trial_count: int  # what the spec asks for, or as many as its space holds
    branch_settings: list[Values]  # resolved, so that a changed default cannot go unnoticed
    data_digest: str
    digests: dict[str, Digest] = {}  # of each plug-in's code and each source of weights
    class_names: list[str]
    auto_precision: Precision | None = None

    def new_trial(self, number: int, params: Values) -> "TrialRecord":
        settings = self.spec.resolve(params)
        identity = fingerprint(settings, self.data_digest, self.digests)
        return TrialRecord(number=number, params=params, settings=settings, fingerprint=identity)


class TrialRecord(Record):
    number: int
    params: Values
    settings: Values
    fingerprint: Digest

    def run_key(self, seed: int) -> str:
        return f"{self.fingerprint}-seed{seed}"


class TaskRecord(BaseModel):
    ended_at: datetime
    accuracies: dict[str, list[float]]
    loss: float
    offered: list[int]
    admitted: list[int]
    buffer: list[int]


class RunRecord(Record):
    seed: int
    split: Split
    settings: Values  # with the precision that `auto` stood for
    class_order: list[str] = []  # the classes' names as the run met them
    status: Status = "unfinished"
    started_at: datetime | None = None
    finished_at: datetime | None = None
    seconds: float = 0
    progress: float = 0
    tasks: list[TaskRecord] = []
    metrics: dict[str, float] = {}
    error: str | None = None
    traceback: str | None = None
    environments: list[dict[str, str]] = []  # more than one if it was resumed elsewhere

    @property
    def is_settled(self) -> bool:
        """Divergence is a result. A failure is not, and is tried again."""
        return self.status in ("finished", "diverged")

    @property
    def matrices(self) -> dict[str, list[list[float]]]:
        names = self.tasks[0].accuracies if self.tasks else ()
        return {f"{self.split}/{name}": [t.accuracies[name] for t in self.tasks] for name in names}

    def end(self, status: Status, error: str | None = None) -> None:
        self.status, self.error, self.finished_at = status, error, now()
