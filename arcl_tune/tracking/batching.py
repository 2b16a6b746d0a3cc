"""Write runs to an SQLite store in large transactions, where MLflow makes several for each call.

This is the only module that knows MLflow's tables. A test holds its rows against MLflow's own.
"""

import json
import math
import re
import secrets
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlparse
from urllib.request import url2pathname

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, Run, RunTag
    from sqlalchemy import Connection

BATCH_ROWS = 20_000  # which lock the store for about a tenth of a second
_PLAIN_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_LONGEST_NAME, _LONGEST_VALUE = 250, 5000  # MLflow may refuse or cut longer ones

_RUN = """INSERT INTO runs (run_uuid, experiment_id, name, start_time, artifact_uri, status,
    lifecycle_stage, user_id, source_type, source_name, source_version, entry_point_name)
    VALUES (?, ?, ?, ?, ?, 'RUNNING', 'active', 'unknown', 'UNKNOWN', '', '', '')"""
_END = "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?"
_TAG = "INSERT OR REPLACE INTO tags (run_uuid, key, value) VALUES (?, ?, ?)"
_PARAM = "INSERT INTO params (run_uuid, key, value) VALUES (?, ?, ?)"
_POINT_COLUMNS = "(run_uuid, key, step, timestamp, value, is_nan) VALUES (?, ?, ?, ?, ?, ?)"
_POINT = f"INSERT INTO metrics {_POINT_COLUMNS} ON CONFLICT DO NOTHING"
_LATEST = f"""INSERT INTO latest_metrics {_POINT_COLUMNS} ON CONFLICT (key, run_uuid) DO UPDATE
    SET (step, timestamp, value, is_nan)
        = (excluded.step, excluded.timestamp, excluded.value, excluded.is_nan)
    WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)"""
_RUNS = "SELECT run_uuid, status, start_time, end_time, lifecycle_stage FROM runs"
_TAGS = "SELECT run_uuid, key, value FROM tags JOIN runs USING (run_uuid)"


@contextmanager
def batched(client: "MlflowClient", uri: str) -> Iterator["MlflowClient"]:
    """A stand-in for the client of an SQLite store. Its last writes arrive when the block ends."""
    import sqlalchemy

    with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect() as connection:
        for setting in ("foreign_keys = ON", "busy_timeout = 20000", "cache_size = -64000"):
            connection.exec_driver_sql(f"PRAGMA {setting}")
        batching = BatchingClient(client, connection)
        yield cast("MlflowClient", batching)
        batching.commit()


class BatchingClient:
    """Collects the calls that write a run. Any other call commits them, and goes to MLflow.

    A commit is atomic, so the store always has the effect of all calls up to some point.
    """

    def __init__(self, client: "MlflowClient", connection: "Connection") -> None:
        self._client, self._connection = client, connection
        self._rows: dict[str, list[tuple[Any, ...]]] = {}  # by statement; runs are created first
        self._waiting: set[str] = set()  # the runs of those rows
        self._locations: dict[str, str] = {}  # of artifacts, by experiment
        self._folders: dict[str, Path] = {}  # of local artifacts, by new run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._after_commit(), name)

    def _after_commit(self) -> "MlflowClient":
        self.commit()
        return self._client

    def commit(self) -> None:
        """Write what has been collected. It is kept if that fails, so no fault can be missed."""
        try:
            for statement in sorted(self._rows, key=lambda each: each != _RUN):
                self._connection.exec_driver_sql(statement, self._rows[statement])
            self._connection.commit()
        finally:
            self._connection.rollback()
        self._rows, self._waiting = {}, set()

    def tagged_runs(self, experiment_id: str) -> Iterator["Run"]:
        """All of an experiment's runs, without the parameters and metrics that slow a search."""
        self.commit()
        runs, tag_rows = (
            self._connection.exec_driver_sql(f"{query} WHERE experiment_id = ?", (experiment_id,))
            for query in (_RUNS, _TAGS)
        )
        tags = defaultdict[str, dict[str, str]](dict)
        for run_id, name, value in tag_rows.all():
            tags[run_id][name] = value
        for run_id, *state in runs.all():
            yield _run(run_id, experiment_id, tags[run_id], *state)

    def get_run(self, run_id: str) -> "Run":
        return self._client_with(run_id).get_run(run_id)

    def create_run(
        self, experiment_id: str, start_time: int, tags: Mapping[str, str], run_name: str
    ) -> "Run":
        if not _are_plain((named := {**tags, "mlflow.runName": run_name}).items()):
            return self._after_commit().create_run(experiment_id, start_time, dict(tags), run_name)
        if experiment_id not in self._locations:
            experiment = self._client.get_experiment(experiment_id)
            self._locations[experiment_id] = experiment.artifact_location.rstrip("/")
        # Rising ids keep a batch on few pages of the store's indexes.
        run_id = f"{time.time_ns():016x}{secrets.token_hex(8)}"
        uri = f"{self._locations[experiment_id]}/{run_id}/artifacts"
        if uri.startswith("file:///"):
            self._folders[run_id] = Path(url2pathname(urlparse(uri).path))
        row = (run_id, int(experiment_id), run_name, start_time, uri)
        self._add(run_id, {_RUN: [row], _TAG: [(run_id, *pair) for pair in named.items()]})
        return _run(run_id, experiment_id, named, "RUNNING", start_time, None, "active")

    def log_batch(
        self,
        run_id: str,
        metrics: Sequence["Metric"] = (),
        params: Sequence["Param"] = (),
        tags: Sequence["RunTag"] = (),
        synchronous: bool = True,
    ) -> None:
        """Log to a run, which must not have these parameters yet."""
        points = [(run_id, m.key, m.step, m.timestamp, *_stored(m.value)) for m in metrics]
        latest: dict[str, tuple[Any, ...]] = {}
        for point in points:
            if point[2:5] > latest.setdefault(point[1], point)[2:5]:
                latest[point[1]] = point
        own_params, own_tags = [(p.key, p.value) for p in params], [(t.key, t.value) for t in tags]
        if not (_are_plain(own_params + own_tags) and all(map(_is_plain, latest))):
            self._after_commit().log_batch(run_id, metrics, params, tags, synchronous)
            return
        rows = {_POINT: points, _LATEST: list(latest.values())}
        rows[_PARAM] = [(run_id, *pair) for pair in own_params]
        rows[_TAG] = [(run_id, *pair) for pair in own_tags]
        self._add(run_id, rows)

    def set_tag(self, run_id: str, key: str, value: str, synchronous: bool = True) -> None:
        if _are_plain([(key, value)]):
            self._add(run_id, {_TAG: [(run_id, key, value)]})
        else:
            self._after_commit().set_tag(run_id, key, value, synchronous)

    def set_terminated(self, run_id: str, status: str, end_time: int) -> None:
        self._add(run_id, {_END: [(status, end_time, run_id)]})

    def log_dict(self, run_id: str, dictionary: dict[str, Any], artifact_file: str) -> None:
        if folder := self._artifacts_of(run_id):
            (folder / artifact_file).write_text(json.dumps(dictionary, indent=2, default=str))
        else:
            self._client_with(run_id).log_dict(run_id, dictionary, artifact_file)

    def log_artifact(self, run_id: str, local_path: str) -> None:
        if folder := self._artifacts_of(run_id):
            shutil.copy2(local_path, folder)
        else:
            self._client_with(run_id).log_artifact(run_id, local_path)

    def _artifacts_of(self, run_id: str) -> Path | None:
        if folder := self._folders.get(run_id):
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _client_with(self, run_id: str) -> "MlflowClient":
        """MLflow's client, once it can see all that was written to this run."""
        return self._after_commit() if run_id in self._waiting else self._client

    def _add(self, run_id: str, rows: Mapping[str, Sequence[tuple[Any, ...]]]) -> None:
        for statement, own in rows.items():
            if own:
                self._rows.setdefault(statement, []).extend(own)
        self._waiting.add(run_id)
        if sum(map(len, self._rows.values())) >= BATCH_ROWS:
            self.commit()


def _run(
    run_id: str,
    experiment_id: str,
    tags: Mapping[str, str],
    status: str,
    start: int,
    end: int | None,
    stage: str,
) -> "Run":
    from mlflow.entities import Run, RunData, RunInfo, RunTag

    name = tags.get("mlflow.runName")
    info = RunInfo(run_id, experiment_id, "unknown", status, start, end, stage, run_name=name)
    return Run(info, RunData(tags=[RunTag(*pair) for pair in tags.items()]))


def _stored(value: float) -> tuple[float, bool]:
    """A metric's value as MLflow stores it, and whether it is NaN."""
    if math.isfinite(value):
        return value, False
    return (0, True) if math.isnan(value) else (math.copysign(sys.float_info.max, value), False)


def _are_plain(pairs: Iterable[tuple[str, str]]) -> bool:
    """Whether MLflow surely takes these names and values as they are. It judges others itself."""
    return all(_is_plain(name) and len(value) <= _LONGEST_VALUE for name, value in pairs)


@cache
def _is_plain(name: str) -> bool:
    return len(name) <= _LONGEST_NAME and bool(_PLAIN_NAME.fullmatch(name))
