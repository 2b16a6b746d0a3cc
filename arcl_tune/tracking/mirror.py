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
from arcl_tune.study.store.watcher import Watcher
from arcl_tune.tracking import entries
from arcl_tune.tracking.entries import Entry, MetricPoint
from arcl_tune.tracking.store import DamagedStore, Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

STUDY_TAG, KEY_TAG, REVISION_TAG = "arcl.study", "arcl.key", "arcl.revision"
VIEW = "arcl-tune"

logger = logging.getLogger(__name__)


@dataclass
class _MlflowRun:
    """An MLflow run that exists already, and the revision of the entry that it shows."""

    run_id: str
    revision: str | None
    is_deleted: bool


class Mirror:
    """Keeps one study's MLflow experiment equal to its records."""

    def __init__(self, study_path: Path, store: Store) -> None:
        self._folder = StudyFolder(study_path)
        self._store = store
        self._token = uuid.uuid4().hex
        self._watcher: Watcher | None = None
        self._experiment_id = ""
        self._owners: dict[str, int] = {}  # by fingerprint: the first trial to have these runs
        self._shown_as_running: set[int] = set()
        self._mirrored: dict[str, _MlflowRun] = {}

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
        while not is_live and self._shown_as_running:
            self._watcher.forget(self._shown_as_running.pop())
        for trial in self._watcher.changed():
            number = trial.record.number
            is_owner = self._owners.setdefault(trial.record.fingerprint, number) == number
            if started := [run for run in trial.runs if run.started_at]:
                entry = entries.trial_entry(self._watcher.study, trial, is_live)
                parent = self._write(client, entry)
                for run in started if is_owner else ():
                    self._write(client, entries.run_entry(trial, run, is_live), parent)
            if is_live and trial.status == "unfinished":
                self._shown_as_running.add(number)
            else:
                self._shown_as_running.discard(number)
        if report := entries.report_entry(self._folder.report):
            self._write(client, report)
        return self._experiment_id

    def _name(self, client: "MlflowClient", study: StudyRecord) -> str:
        """The folder's name, unless another study has it in a store that others may share."""
        name = self._folder.path.name
        holder = client.get_experiment_by_name(name) if self._store.users_uri else None
        is_taken = holder and holder.tags.get(STUDY_TAG) != study.id
        return f"{name} ({study.id[:8]})" if is_taken else name

    def _open_experiment(self, client: "MlflowClient", study: StudyRecord) -> str:
        name, location = self._name(client, study), self._store.artifact_location(study.id)
        if found := client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
            if self._store.users_uri or found.artifact_location == location:
                return found.experiment_id
            # It mirrors a folder that was since replaced or moved; artifact paths cannot follow.
            earlier = found.experiment_id
            client.rename_experiment(earlier, f"{name} (earlier, {earlier})")
        tags = {STUDY_TAG: study.id, "mlflow.experimentKind": "custom_model_development"}
        tags[f"mlflow.sharedViewState.{VIEW}"] = entries.table_view(study)
        return client.create_experiment(name, location, tags)

    def _write(self, client: "MlflowClient", entry: Entry, parent: str | None = None) -> str:
        from mlflow.entities import Metric, Param, RunTag

        if entry.key not in self._mirrored:
            tags = {KEY_TAG: entry.key, "mlflow.source.name": "arcl-tune"}
            tags |= {"mlflow.parentRunId": parent} if parent else {}
            created = client.create_run(self._experiment_id, entry.started_at, tags, entry.name)
            self._mirrored[entry.key] = _MlflowRun(created.info.run_id, None, is_deleted=False)
        mirrored = self._mirrored[entry.key]
        run_id, revision = mirrored.run_id, entry.revision
        if mirrored.is_deleted or mirrored.revision == revision:
            return run_id
        points = entry.metrics
        if entry.means is not None:
            points = _corrections(client.get_run(run_id).data.metrics, entry.means)
        elif points and entry.ended_at and mirrored.revision:
            points = points + _withdrawals(client.get_run(run_id).data.metrics, points)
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


def _existing_runs(client: "MlflowClient", experiment_id: str) -> dict[str, _MlflowRun]:
    """The experiment's runs by key. Deleted runs are included, so that they stay deleted."""
    from mlflow.entities import ViewType

    runs, token = {}, None
    while True:
        page = client.search_runs([experiment_id], run_view_type=ViewType.ALL, page_token=token)
        for run in page:
            tags, is_deleted = run.data.tags, run.info.lifecycle_stage == "deleted"
            if KEY_TAG in tags:
                runs[tags[KEY_TAG]] = _MlflowRun(
                    run.info.run_id, tags.get(REVISION_TAG), is_deleted
                )
        if not (token := page.token):
            return runs
