"""Copy a study's records to its MLflow experiment. It is safe to repeat or to interrupt."""

import logging
import math
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import locked
from arcl_tune.study.store.records import StudyRecord
from arcl_tune.study.store.snapshot import Trial
from arcl_tune.study.store.watcher import Watcher
from arcl_tune.tracking import entries
from arcl_tune.tracking.curves import MetricPoint
from arcl_tune.tracking.entries import Entry, Identity
from arcl_tune.tracking.store import DamagedStore, Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

STUDY_TAG, KEY_TAG, REVISION_TAG = "arcl.study", "arcl.key", "arcl.revision"
VIEW = "arcl-tune"
SET_ASIDE = "set aside"
_PARENT_TAG, _VIEW_TAG = "mlflow.parentRunId", f"mlflow.sharedViewState.{VIEW}"

logger = logging.getLogger(__name__)


@dataclass
class _MlflowRun:
    """An MLflow run that exists already, and the revision of the entry that it shows."""

    run_id: str
    revision: str | None
    is_deleted: bool
    parent: str | None


class Mirror:
    """Keeps one study's MLflow experiment equal to its records."""

    def __init__(self, study_path: Path, store: Store) -> None:
        self._folder = StudyFolder(study_path)
        self._store = store
        self._token = uuid.uuid4().hex
        self._watcher: Watcher | None = None
        self._experiment_id = ""
        self._owners: dict[str, int] = {}  # by fingerprint: the trial under which its runs are
        self._shown_as_running: set[int] = set()
        self._mirrored: dict[Identity, _MlflowRun] = {}
        self._current: dict[int, list[Identity]] = {}  # by trial: what its records stand for

    def sync(self, is_live: bool) -> str:
        """Write what has changed, and return the experiment's id.

        Unless `is_live`, unfinished runs are shown as stopped.
        """
        try:
            return self._attempt(is_live)
        except DamagedStore as damage:
            logger.warning("%s", damage)
            return self._attempt(is_live)

    def _attempt(self, is_live: bool) -> str:
        try:
            with self._only_writer(), self._store.writing() as client:
                return self._sync(client, is_live)
        except BaseException:
            self._watcher = None  # a write may or may not have arrived, so look again
            raise

    @contextmanager
    def _only_writer(self) -> Iterator[None]:
        """Hold the study's mirror lock. If another mirror wrote last, read MLflow again."""
        if not os.access(self._folder.path, os.W_OK):  # someone else's study, shown by `ui`
            yield
            return
        with locked(self._folder.mirror_lock) as last_writer:
            last_writer.seek(0)
            if last_writer.read() != self._token:
                self._watcher = None
                last_writer.truncate(0)
                last_writer.write(self._token)
            yield

    def find_experiment(self) -> str | None:
        with self._store.writing() as client:
            found = client.get_experiment_by_name(self._name(client, self._folder.read_study()))
        return found.experiment_id if found else None

    def _sync(self, client: "MlflowClient", is_live: bool) -> str:
        if self._watcher is None:
            self._watcher = Watcher(self._folder)
            self._experiment_id = self._open_experiment(client, self._watcher.study)
            self._mirrored = _existing_runs(client, self._experiment_id)
            dropped, trials = self._watcher.study.dropped, self._folder.read_trials()
            by_rank = sorted(trials, key=lambda trial: (trial.number in dropped, trial.number))
            self._owners = {trial.fingerprint: trial.number for trial in reversed(by_rank)}
        while not is_live and self._shown_as_running:
            self._watcher.forget(self._shown_as_running.pop())
        for trial in self._watcher.changed():
            number = trial.record.number
            self._current[number] = self._write_trial(client, self._watcher.study, trial, is_live)
            if is_live and trial.status == "unfinished":
                self._shown_as_running.add(number)
            else:
                self._shown_as_running.discard(number)
        current = {identity for each in self._current.values() for identity in each}
        for identity in self._mirrored.keys() - current - {(entries.REPORT, None)}:
            _set_aside(client, self._mirrored.pop(identity))
        if report := entries.report_entry(self._folder.report):
            self._write(client, report)
        return self._experiment_id

    def _write_trial(
        self, client: "MlflowClient", study: StudyRecord, trial: Trial, is_live: bool
    ) -> list[Identity]:
        """Write a trial and its runs, and return what they are found by."""
        number, started = trial.record.number, [run for run in trial.runs if run.started_at]
        is_owner = self._owners.setdefault(trial.record.fingerprint, number) == number
        if not (started or (entries.trial_key(trial), None) in self._mirrored):
            return []
        parent = self._write(client, entry := entries.trial_entry(study, trial, is_live))
        children = [entries.run_entry(study, trial, run, is_live) for run in started if is_owner]
        for child in children:
            self._write(client, child, parent)
        return [each.identity for each in (entry, *children)]

    def _name(self, client: "MlflowClient", study: StudyRecord) -> str:
        """The folder's name, unless another study has it in a store that others may share."""
        name = self._folder.path.name
        holder = client.get_experiment_by_name(name) if self._store.users_uri else None
        is_taken = holder and holder.tags.get(STUDY_TAG) != study.id
        return f"{name} ({study.id[:8]})" if is_taken else name

    def _open_experiment(self, client: "MlflowClient", study: StudyRecord) -> str:
        name, location = self._name(client, study), self._store.artifact_location(study.id)
        view = entries.table_view(study)
        if found := client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
            if self._store.users_uri or found.artifact_location == location:
                if found.tags.get(_VIEW_TAG) != view:
                    client.set_experiment_tag(found.experiment_id, _VIEW_TAG, view)
                return found.experiment_id
            # It mirrors a folder that was since replaced or moved; artifact paths cannot follow.
            earlier = found.experiment_id
            client.rename_experiment(earlier, f"{name} (earlier, {earlier})")
        tags = {STUDY_TAG: study.id, "mlflow.experimentKind": "custom_model_development"}
        return client.create_experiment(name, location, tags | {_VIEW_TAG: view})

    def _write(self, client: "MlflowClient", entry: Entry, parent: str | None = None) -> str:
        from mlflow.entities import Metric, Param, RunTag

        created = None
        if entry.identity not in self._mirrored:
            tags = {KEY_TAG: entry.key, "mlflow.source.name": "arcl-tune"}
            tags |= {_PARENT_TAG: parent} if parent else {}
            created = client.create_run(self._experiment_id, entry.started_at, tags, entry.name)
            self._mirrored[entry.identity] = _MlflowRun(created.info.run_id, None, False, parent)
        mirrored = self._mirrored[entry.identity]
        run_id, revision = mirrored.run_id, entry.revision
        if parent and parent != mirrored.parent and not mirrored.is_deleted:
            client.set_tag(run_id, _PARENT_TAG, parent, synchronous=True)
            mirrored.parent = parent
        if mirrored.is_deleted or mirrored.revision == revision:
            return run_id
        points, shown = entry.metrics, created or client.get_run(run_id)
        if entry.means is not None:
            points = _corrections(shown.data.metrics, entry.means)
        elif points and entry.ended_at:
            points = points + _withdrawals(shown.data.metrics, points)
        if shown.info.run_name != entry.name:
            client.update_run(run_id, name=entry.name)
        for tag in (shown.data.tags.keys() & entries.OPTIONAL_TAGS) - entry.tags.keys():
            client.delete_tag(run_id, tag)
        client.log_batch(
            run_id,
            metrics=[Metric(*point) for point in points],
            params=[Param(*pair) for pair in entry.params.items()],
            tags=[RunTag(*pair) for pair in entry.tags.items()],
            synchronous=True,
        )
        for name, content in entry.artifacts.items():
            client.log_dict(run_id, content, name)
        if entry.files:
            client.log_artifact(run_id, str(entry.files / "index.html"))
            for kind in ("figures", "tables"):
                if (entry.files / kind).is_dir():
                    client.log_artifacts(run_id, str(entry.files / kind), kind)
        if entry.state == "RUNNING":
            client.update_run(run_id, status=entry.state)
        else:
            client.set_terminated(run_id, entry.state, entry.ended_at)
        client.set_tag(run_id, REVISION_TAG, revision, synchronous=True)
        mirrored.revision = revision
        return run_id


def _set_aside(client: "MlflowClient", mirrored: _MlflowRun) -> None:
    """Mark an MLflow run whose record was replaced, and move its scores to other names."""
    from mlflow.entities import Metric

    if mirrored.is_deleted:
        return
    run_id, shown = mirrored.run_id, client.get_run(mirrored.run_id)
    metrics = shown.data.metrics
    scores = {n: v for n, v in metrics.items() if not n.startswith(("curve/", "set_aside/"))}
    former = {f"set_aside/{name}": v for name, v in scores.items() if not math.isnan(v)}
    # MLflow shows the value at the highest step, and a run's scores are at its last task.
    history = client.get_metric_history(run_id, next(iter(scores))) if scores else []
    step = max((point.step for point in history), default=0)
    moment = time.time_ns() // 10**6
    values = former | dict.fromkeys(scores, math.nan)
    points = [Metric(name, value, moment, step) for name, value in values.items()]
    client.log_batch(run_id, metrics=points, synchronous=True)
    name = (shown.info.run_name or "").removeprefix(f"{SET_ASIDE}: ")
    client.update_run(run_id, status="KILLED", name=f"{SET_ASIDE}: {name}")
    for tag in ("kind", "status"):  # the status last, since it says that all is done
        client.set_tag(run_id, tag, SET_ASIDE, synchronous=True)


def _corrections(shown: dict[str, float], means: dict[str, float]) -> list[MetricPoint]:
    """The means that have changed. NaN replaces a stale one, since MLflow deletes no metric."""
    stale = {name: math.nan for name, value in shown.items() if not math.isnan(value)}
    moment = time.time_ns() // 10**6
    return [(name, v, moment, 0) for name, v in (stale | means).items() if shown.get(name) != v]


def _withdrawals(shown: dict[str, float], points: list[MetricPoint]) -> list[MetricPoint]:
    """NaN for each score that a run's record no longer has, dated so that a new one replaces it."""
    names, _, moments, steps = zip(*points, strict=True)
    stale = (name for name, value in shown.items() if name not in names and not math.isnan(value))
    return [(name, math.nan, max(moments) + 1, max(steps)) for name in stale]


def _existing_runs(client: "MlflowClient", experiment_id: str) -> dict[Identity, _MlflowRun]:
    """The experiment's runs. Deleted runs are included, so that they stay deleted."""
    from mlflow.entities import ViewType

    runs, token = {}, None
    while True:
        page = client.search_runs([experiment_id], run_view_type=ViewType.ALL, page_token=token)
        for run in page:
            tags, is_deleted = run.data.tags, run.info.lifecycle_stage == "deleted"
            if KEY_TAG in tags and tags.get("status") != SET_ASIDE:
                parent, revision = tags.get(_PARENT_TAG), tags.get(REVISION_TAG)
                identity = entries.identity_of(tags[KEY_TAG], run.info.start_time, bool(parent))
                runs[identity] = _MlflowRun(run.info.run_id, revision, is_deleted, parent)
        if not (token := page.token):
            return runs
