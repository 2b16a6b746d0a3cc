"""The JSON records that a study folder holds."""

import traceback
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, model_validator

from arcl_tune.config.keys import Values, format_point
from arcl_tune.config.plugins import users_line
from arcl_tune.config.precision import PrecisionEvidence
from arcl_tune.config.protocol import Split
from arcl_tune.config.spec import Cell, StudySpec
from arcl_tune.config.stored import as_trained, restated
from arcl_tune.config.tasks import task_sizes
from arcl_tune.config.training import Precision
from arcl_tune.metrics import TaskClasses, metric_names, metric_of, summarise
from arcl_tune.study.store import resolution
from arcl_tune.study.store.attack_records import AttackRecord
from arcl_tune.study.store.curve import Curve
from arcl_tune.study.store.identity import digests_of, fingerprint

FORMAT = 2

Status = Literal["finished", "pruned", "diverged", "failed", "unfinished"]
SETTLED = {"finished", "pruned", "diverged"}  # divergence is a result; a failure is tried again
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]*$")]  # it becomes part of a path
Code = dict[str, str]  # by file: a digest of its code
RunId = tuple[int, int]  # a trial's number and a seed


def now() -> datetime:
    return datetime.now(UTC)


def describe_error(error: BaseException) -> str:
    """An error's type, its message and its line in the user's code, as a record keeps them."""
    text, line = "".join(traceback.format_exception_only(error)).strip(), users_line(error)
    return f"{text} (at {line})" if line and line not in text else text


class Record(BaseModel):
    """A JSON file in a study's folder, with the version of its format."""

    format: int = FORMAT


class StudyRecord(Record):
    """study.json: what the user asked for at the latest launch, and the digests of the inputs."""

    id: str = Field(pattern=r"^[0-9a-f]+$")
    created_at: datetime
    spec: StudySpec
    trial_count: int  # what the spec asks for, or as many as its space holds
    budgets: dict[str, int] = {}  # the same for each variant of a search
    branch_settings: list[Values] = []  # a search's, resolved, so that a changed default shows
    moved: dict[int, Cell] = {}  # by trial: its place, where the file now states that otherwise
    dropped: dict[int, str] = {}  # by trial: why the file does not cover it
    digests: dict[str, Digest] = {}  # of the data and weights by source, and of the code by file
    assumed_code: Code = {}  # of the runs of format 1, which have recorded none
    auto_precision: Precision | None = None
    precision_evidence: PrecisionEvidence | None = None  # for that; older studies have none

    def with_evidence(self, evidence: PrecisionEvidence) -> "StudyRecord":
        """The record with the precision that this evidence makes of `auto`."""
        choice = {"auto_precision": evidence.choice, "precision_evidence": evidence}
        return self.model_copy(update=choice)

    def placed(self, trial: "TrialRecord") -> "TrialRecord":
        """The trial with its variant and its values as the latest study file states them."""
        cell = self.moved.get(trial.number)
        return trial.model_copy(update=cell._asdict()) if cell else trial

    def new_trial(self, number: int, params: Values, variant: str | None = None) -> "TrialRecord":
        settings = self.spec.resolve(params)
        digests = digests_of(settings, self.digests)
        return TrialRecord(
            number=number,
            variant=variant,
            params=params,
            settings=settings,
            digests=digests,
            fingerprint=fingerprint(settings, digests),
        )


class TrialRecord(Record):
    """trials/NNNN.json: one point of a search or one cell of a sweep, with its settings."""

    number: int
    variant: str | None = None
    params: Values
    settings: Values
    digests: dict[str, Digest] = {}  # by part of the run
    fingerprint: Digest  # trials that have the same one share their runs
    results_known: int | None = None  # if a plug-in sampler proposed it: how many it had been told

    @property
    def label(self) -> str:
        point = format_point(self.params)
        return f"{self.variant} ({point})" if self.variant and point else self.variant or point

    def run_label(self, seed: int) -> str:
        return f"trial {self.number}, seed {seed}" + (f" [{self.label}]" if self.label else "")

    def run_key(self, seed: int) -> str:
        return f"{self.fingerprint}-seed{seed}"

    def latest_params(self, spec: StudySpec) -> Values:
        """The trial's own values as the study now states them, since its files may have moved."""
        read = as_trained(self.settings, spec.split)
        in_variant = spec.variants.get(self.variant or "", {})
        own = {key: value for key, value in self.params.items() if key not in spec.fixed}
        return own | {key: value for key, value in in_variant.items() if key in read}

    def restated(self, spec: StudySpec) -> Values:
        """The settings to lay over the study's preset to repeat this trial today."""
        return restated(spec, self.latest_params(spec), self.settings)


class Stalls(BaseModel):
    """Images that survived PGD-20 without a gradient, so that a gradient-free attack followed."""

    images: int
    robust: int  # those that survived that too


class TaskRecord(BaseModel):
    """The scores and the buffer's counts at the end of one task."""

    ended_at: datetime
    accuracies: dict[str, list[float]]
    loss: float
    offered: list[int]
    admitted: list[int]
    buffer: list[int]
    stalled: dict[str, Stalls] = {}  # by scenario
    ignored_buffer: bool = False
    scalars: dict[str, list[float | None]] = {}  # that its methods logged, for each epoch
    under_training_attack: float | None = None  # its class-IL accuracy, if that attack is short


class RunRecord(Record):
    """run.json: the progress and the results of one trial on one seed."""

    seed: int
    split: Split
    settings: Values  # with the precision that `auto` stood for
    class_order: list[str] = []  # the classes' names as the run met them
    task_images: list[int] = []  # how many each task is scored on, clean and under PGD-20
    status: Status = "unfinished"
    started_at: datetime | None = None
    finished_at: datetime | None = None
    seconds: float = 0
    progress: float = 0
    tasks: list[TaskRecord] = []
    curve: Curve = Field(default_factory=Curve)
    scalars: dict[str, list[float | None]] = {}  # logged in the task that follows `tasks`
    metrics: dict[str, float] = {}
    error: str | None = None
    traceback: str | None = None
    environments: list[dict[str, str]] = []  # more than one if it was resumed elsewhere
    notes: list[str] = []  # on how it was trained, such as a CUDA graph that was given up
    code: Code | None = None  # that trained it; None in format 1
    kept_with: Code = {}  # what has changed since, if --keep-runs has accepted that
    reused_from: str | None = None  # the name of the study that it was copied from
    first_task_from: str | None = None  # the study and the trial that trained it, if another did
    attacks: dict[str, AttackRecord] = {}
    other_threats: dict[str, AttackRecord] = {}  # attacks that are no part of its metrics
    attack_errors: dict[str, str] = {}

    @model_validator(mode="after")
    def _keep_worst_cases_to_their_images(self) -> "RunRecord":
        """Convert an older record, which has one worst case over all of its sets of images."""
        attacks = list(self.attacks.values())
        if not attacks or any(attack.worst_faa for attack in attacks):
            return self
        stored = [name for name in self.metrics if name.endswith("/worst_faa")]
        if len({attack.images for attack in attacks}) == 1:
            for attack in attacks:
                attack.worst_faa = {name.split("/")[1]: self.metrics[name] for name in stored}
        if not all(attack.is_on_every_image for attack in attacks):
            self.metrics = {n: value for n, value in self.metrics.items() if n not in stored}
        return self

    @model_validator(mode="after")
    def _add_newer_metrics(self) -> "RunRecord":
        """Give a finished run the metrics that came after it was stored."""
        lacks_some = not all(name in self.metrics for name in metric_names(self.split))
        if self.status == "finished" and len(self.tasks) > 1 and lacks_some:
            try:
                self.metrics = self.training_metrics() | self.metrics
            except LookupError:
                raise ValueError("its tasks lack some of their accuracies") from None
        return self

    @property
    def is_settled(self) -> bool:
        """Whether the run has its final result, so that no launch trains it again."""
        return self.status in SETTLED

    @property
    def ran_to_its_end(self) -> bool:
        """Whether the run was trained until it finished or diverged. A pruned one was not."""
        return self.status in ("finished", "diverged")

    @property
    def every_attack(self) -> dict[str, AttackRecord]:
        """The finished attacks by key, under the run's own threat and under others."""
        return self.attacks | self.other_threats

    def withdraw_attacks(self) -> None:
        """Forget the further attacks, and the scores that rest on them."""
        self.metrics = {name: v for name, v in self.metrics.items() if not self.basis_of(name)}
        self.attacks, self.other_threats = {}, {}

    @property
    def matrices(self) -> dict[str, list[list[float]]]:
        names = self.tasks[0].accuracies if self.tasks else ()
        return {f"{self.split}/{name}": [t.accuracies[name] for t in self.tasks] for name in names}

    @property
    def task_classes(self) -> TaskClasses:
        """Each task's number of classes, or None if `data.tasks` is a number of equal tasks."""
        tasks = self.settings.get("data.tasks")
        return task_sizes(tasks, len(self.class_order)) if isinstance(tasks, str) else None

    def training_metrics(self) -> dict[str, float]:
        """The metrics that the accuracy matrices define."""
        return summarise(self.matrices, self.split, self.task_classes)

    def basis_of(self, metric: str) -> frozenset[tuple[str, int]]:
        """The attacks that a metric rests on, with their numbers of images; none for training's."""
        name = metric.rpartition("/")[2].removesuffix("_faa")
        return frozenset(
            (attack, record.images)
            for attack, record in self.attacks.items()
            if name == attack or (name == "worst" and record.is_on_every_image)
        )

    def resolution(self, metric: str) -> float | None:
        """The most points by which one scored image moves a metric, or None if that is unknown.

        For a record without counts of its images, they are estimated from its accuracies.
        """
        rows = [row for task in self.tasks for row in task.accuracies.values()]
        images = self.task_images or resolution.estimated_images(rows)
        if metric not in self.metrics or not images:
            return None
        scenario, _, name = metric.rpartition("/")
        entry = metric_of(name)
        classes = self.task_classes if entry.weighs_classes else None
        if entry.is_incremental:
            return resolution.incremental_step(images, classes)
        step = resolution.mean_accuracy_step(images[:-1] if entry.is_change else images, classes)
        if name == "balanced_faa":
            clean, robust = (self.metrics[f"{scenario}/{kind}_faa"] for kind in ("clean", "robust"))
            return resolution.geometric_mean_step(clean, robust, step)
        attack = self.attacks.get(name.removesuffix("_faa"))
        if attack is None or attack.is_on_every_image:
            return step
        in_proportion = [count * attack.images / sum(images) for count in images]
        return resolution.mean_accuracy_step(attack.task_images or in_proportion, classes)

    def end(self, status: Status, error: str | None = None) -> None:
        self.status, self.error, self.traceback, self.finished_at = status, error, None, now()
