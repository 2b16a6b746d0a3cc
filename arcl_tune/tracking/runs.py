"""A study's MLflow runs. Each write sends only what MLflow lacks of an entry."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from arcl_tune.tracking import notes
from arcl_tune.tracking.batching import BatchingClient
from arcl_tune.tracking.curves import MetricPoint
from arcl_tune.tracking.entries import OPTIONAL_TAGS, SCORES, Entry, Identity, digest, identity_of
from arcl_tune.tracking.experiment import STUDY_TAG, Experiment

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.store.entities import PagedList

KEY_TAG, REVISION_TAG = "arcl.key", "arcl.revision"
SET_ASIDE = "set aside"
_PARENT_TAG = "mlflow.parentRunId"

T = TypeVar("T")


@dataclass
class MlflowRun:
    """An MLflow run that exists already, and how much of its entry it shows."""

    run_id: str
    is_deleted: bool = False
    parent: str | None = None
    # The rest is kept in the revision's tag, which is written last.
    revision: str = ""
    sent: str = ""  # the number of its curves' points, and their digest
    artifacts: str = ""  # the digest of those that it has

    @property
    def progress(self) -> str:
        return f"{self.revision}/{self.sent}/{self.artifacts}"


class MlflowRuns:
    """A study's runs in its experiment. Deleted ones count, so that they stay deleted."""

    def __init__(self, client: "MlflowClient", experiment: Experiment, study_id: str) -> None:
        from mlflow.entities import ViewType

        self._experiment_id = experiment.id
        self._own_tags = {STUDY_TAG: study_id} if experiment.is_shared else {}
        self.known: dict[Identity, MlflowRun] = {}
        only_own = f"tags.`{STUDY_TAG}` = '{study_id}'" if experiment.is_shared else ""
        if isinstance(client, BatchingClient):
            found = client.tagged_runs(experiment.id)
        else:
            found = every_page(partial(client.search_runs, [experiment.id], only_own, ViewType.ALL))
        for run in found:
            if self._own_tags.items() <= run.data.tags.items():
                self._remember(run)

    def _remember(self, run: "Run") -> None:
        tags, is_deleted = run.data.tags, run.info.lifecycle_stage == "deleted"
        if KEY_TAG in tags and tags.get("status") != SET_ASIDE:
            parent, progress = tags.get(_PARENT_TAG), tags.get(REVISION_TAG, "").split("/")
            is_run = bool(parent or self._own_tags)
            identity = identity_of(tags[KEY_TAG], run.info.start_time, is_run)
            self.known[identity] = MlflowRun(run.info.run_id, is_deleted, parent, *progress[:3])

    def shows(self, entry: Entry) -> bool:
        """Whether nothing but artifacts is left to write of an entry."""
        run = self.known.get(entry.identity)
        return bool(run and (run.is_deleted or run.revision == entry.revision))

    def write(self, client: "MlflowClient", entry: Entry, parent: str | None) -> None:
        """Write all of an entry but its artifacts."""
        created = None
        if entry.identity not in self.known:
            tags = {KEY_TAG: entry.key, "mlflow.source.name": "arcl-tune", **self._own_tags}
            tags |= entry.tags | ({_PARENT_TAG: parent} if parent else {})
            created = client.create_run(self._experiment_id, entry.started_at, tags, entry.name)
            self.known[entry.identity] = MlflowRun(created.info.run_id, parent=parent)
        run = self.known[entry.identity]
        if parent and parent != run.parent and not run.is_deleted:
            client.set_tag(run.run_id, _PARENT_TAG, parent, synchronous=True)
            run.parent = parent
        if not self.shows(entry):
            _update(client, created or client.get_run(run.run_id), entry, run.sent)
            run.revision, run.sent = entry.revision, _mark(entry.curves)

    def lacks_artifacts(self, entry: Entry) -> bool:
        run = self.known[entry.identity]
        return bool(entry.artifacts) and not run.is_deleted and run.artifacts != _version(entry)

    def upload(self, client: "MlflowClient", entry: Entry) -> None:
        """Upload an entry's artifacts."""
        run = self.known[entry.identity]
        for name, content in entry.artifacts.items():
            if not isinstance(content, Path):
                client.log_dict(run.run_id, content, name)
            elif content.is_dir():
                client.log_artifacts(run.run_id, str(content), name)
            else:
                client.log_artifact(run.run_id, str(content))
        run.artifacts = _version(entry)

    def set_aside(self, client: "MlflowClient", identity: Identity) -> None:
        """Mark an MLflow run whose record was replaced, and move its scores to other names."""
        from mlflow.entities import Metric

        if (run := self.known.pop(identity)).is_deleted:
            return
        run_id, shown = run.run_id, client.get_run(run.run_id)
        scores = _scores_of(shown)
        # MLflow shows the value at the highest step, and a run's scores are at its last task.
        history = client.get_metric_history(run_id, next(iter(scores))) if scores else []
        step, moment = max((point.step for point in history), default=0), _now()
        former = {f"set_aside/{name}": value for name, value in scores.items()}
        values = former | dict.fromkeys(scores, math.nan)
        points = [Metric(name, value, moment, step) for name, value in values.items()]
        client.log_batch(run_id, metrics=points, synchronous=True)
        for tag in shown.data.tags.keys() & {"model", "load_model"}:  # they lead to the new model
            client.delete_tag(run_id, tag)
        name = (shown.info.run_name or "").removeprefix(f"{SET_ASIDE}: ")
        client.update_run(run_id, status="KILLED", name=f"{SET_ASIDE}: {name}")
        for tag in ("kind", "status"):  # the status last, since it says that all is done
            client.set_tag(run_id, tag, SET_ASIDE, synchronous=True)


def every_page(search: Callable[..., "PagedList[T]"]) -> Iterator[T]:
    """All results of one of MLflow's searches, which takes a `page_token`."""
    token = None
    while True:
        yield from (page := search(page_token=token))
        if not (token := page.token):
            return


def _update(client: "MlflowClient", shown: "Run", entry: Entry, sent: str) -> None:
    from mlflow.entities import Metric, Param, RunTag

    run_id, data = shown.info.run_id, shown.data
    if shown.info.run_name != entry.name:
        client.update_run(run_id, name=entry.name)
    for tag in filter(OPTIONAL_TAGS.fullmatch, data.tags.keys() - entry.tags.keys()):
        client.delete_tag(run_id, tag)
    points = _new_scores(shown, entry) + _new_points(client, shown, entry.curves, sent)
    tags = entry.tags | _note_tags(data.tags, entry)
    client.log_batch(
        run_id,
        metrics=[Metric(*point) for point in points],
        params=[Param(*pair) for pair in entry.params.items() if pair[0] not in data.params],
        tags=[RunTag(name, value) for name, value in tags.items() if data.tags.get(name) != value],
        synchronous=True,
    )
    if entry.state != "RUNNING":
        client.set_terminated(run_id, entry.state, entry.ended_at or _now())
    elif shown.info.status != entry.state:
        client.update_run(run_id, status=entry.state)


def _note_tags(shown: dict[str, str], entry: Entry) -> dict[str, str]:
    """The run's description, which has its error for as long as it has one."""
    if shown.get("status") == "failed" != entry.tags.get("status"):  # it may have no digests yet
        shown = {notes.OWN_LINES_TAG: notes.digests(shown.get(notes.NOTE_TAG, ""))} | shown
    has_our_text = entry.note or shown.get(notes.OWN_LINES_TAG)
    return notes.with_own_text(shown, entry.note) if has_our_text else {}


def _scores_of(shown: "Run") -> dict[str, float]:
    metrics = shown.data.metrics.items()
    return {name: v for name, v in metrics if SCORES.fullmatch(name) and not math.isnan(v)}


def _new_scores(shown: "Run", entry: Entry) -> list[MetricPoint]:
    """The scores that have changed. NaN replaces a stale one, since MLflow deletes no metric."""
    metrics, now = shown.data.metrics, _now()
    wanted = dict.fromkeys(_scores_of(shown), math.nan) | entry.scores
    first = entry.ended_at or entry.started_at
    # MLflow shows the value with the latest time.
    return [
        (name, value, max(now, first + 1) if name in metrics else first, entry.step)
        for name, value in wanted.items()
        if metrics.get(name) != value
    ]


def _new_points(
    client: "MlflowClient", shown: "Run", points: list[MetricPoint], sent: str
) -> list[MetricPoint]:
    """The points that MLflow lacks. It is asked only if the curves have not simply grown."""
    count = int(sent.partition(":")[0] or 0)
    if _mark(points[:count]) == sent:
        return points[count:]
    names = {name for name, *_ in points} & shown.data.metrics.keys()
    histories = (client.get_metric_history(shown.info.run_id, name) for name in names)
    there = {(point.key, point.value, point.step) for history in histories for point in history}
    return [point for point in points if (point[0], point[1], point[3]) not in there]


def _mark(points: list[MetricPoint]) -> str:
    return f"{len(points)}:{digest(points)}"


def _version(entry: Entry) -> str:
    return digest((entry.ended_at, entry.artifacts))


def _now() -> int:
    return time.time_ns() // 10**6
