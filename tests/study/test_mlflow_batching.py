"""Runs that are written in batches, against those that MLflow's own client writes."""

import itertools
import math
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import pytest

from arcl_tune.study.store.run_log import LOG
from arcl_tune.study.store.set_aside import set_aside
from arcl_tune.tracking import batching
from arcl_tune.tracking.batching import BatchingClient
from arcl_tune.tracking.store import Store
from tests.study.tracking import client_of, mirror, plant_study, spied


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A study with long and short curves, odd values, a log, a long error and a waiting seed."""
    monkeypatch.setattr("arcl_tune.tracking.runs._now", lambda: 2**42)
    folder = plant_study(tmp_path, [[10, 20], [30, None]])
    (first, long), (_, odd), (second, failed), _ = folder.snapshot().runs
    for epoch in range(1, 261):
        long.curve.put(epoch, {"milliseconds": epoch, "loss": 1 / epoch})
    odd.curve.put(1, {"milliseconds": 1, "loss": 2, "α: rate": 3})
    failed.status, failed.error = "failed", "long " * 2000
    for trial, run in ((first, long), (first, odd), (second, failed)):
        folder.write_run(trial, run)
    (folder.run_folder(first, 0) / LOG).write_text("α\n")
    return folder


def taken(root):
    """Remove the store. Returns its rows and its runs' files, with runs' names for their ids."""
    with closing(sqlite3.connect(root / "mlflow.db")) as database:
        tables = database.execute("select name from sqlite_master where type = 'table'").fetchall()
        own = (name for (name,) in tables if name != "experiments")  # which has the time
        rows = [repr((t, row)) for t in own for row in database.execute(f"select * from {t}")]
        names = dict(database.execute("select run_uuid, name from runs"))
    for run_id in names:
        files = (root / ".mlflow-artifacts").glob(f"*/{run_id}/artifacts/*")
        rows += [repr((str(file), file.read_bytes())) for file in files]
    text = "\n".join(rows)
    for run_id, name in names.items():
        text = text.replace(run_id, name)
    (root / "mlflow.db").unlink()
    shutil.rmtree(root / ".mlflow-artifacts", ignore_errors=True)
    return sorted(text.splitlines())


def unbatched():
    return mock.patch.object(Store, "writing_runs", Store.writing)


def test_every_row_and_file_is_the_one_that_mlflow_writes(tmp_path, folder):
    trial, run = folder.snapshot().runs[1]

    def history():
        folder.write_run(trial, run)
        mirror(folder.path, is_live=True)
        set_aside(folder, trial, run.seed)
        mirror(folder.path)
        return taken(tmp_path)

    with unbatched():
        expected = history()
    assert history() == expected and any(LOG in row for row in expected)


def test_odd_and_repeated_points_are_stored_as_mlflow_stores_them(tmp_path):
    from mlflow.entities import Metric

    points = [(math.inf, 5, 1), (math.nan, 6, 1), (-math.inf, 9, 0), (-1, 6, 1), (2, 1, 0)]

    def log():
        with Store.at(tmp_path).writing_runs() as client:
            experiment = client.create_experiment("odd", (tmp_path / "a b").as_uri())
            run_id = client.create_run(experiment, 1, {}, "run").info.run_id
            for one, other in itertools.permutations(range(len(points)), 2):
                pair = [Metric(f"apart{one}{other}", *points[each]) for each in (one, other)]
                for batch in (pair[:1], pair[1:]):
                    client.log_batch(run_id, batch)
            for _ in range(2):
                client.log_batch(run_id, [Metric("together", *point) for point in points])
            client.log_dict(run_id, {"at": Path("α")}, "odd.json")
        return (tmp_path / "a b" / run_id / "artifacts/odd.json").read_text(), taken(tmp_path)

    with unbatched():
        expected = log()
    assert log() == expected


def test_a_copy_that_is_killed_again_and_again_ends_like_an_unbroken_one(
    tmp_path, folder, monkeypatch
):
    monkeypatch.setattr(batching, "BATCH_ROWS", 100)
    mirror(folder.path)
    expected, commit = taken(tmp_path), BatchingClient.commit

    def killed_soon(client):
        if client._rows and next(writes) > attempts % 2:
            raise SystemExit
        commit(client)

    for attempts in itertools.count(1):
        writes = itertools.count()
        with spied("commit", killed_soon, BatchingClient), suppress(SystemExit):
            mirror(folder.path)
            break
        assert attempts < 30
    assert attempts > 3 and taken(tmp_path) == expected


def test_a_commit_that_fails_writes_nothing_and_loses_nothing(tmp_path):
    with (
        Store.at(tmp_path).writing_runs() as client,
        closing(sqlite3.connect(tmp_path / "mlflow.db")) as other,
    ):
        other.execute("create trigger full before insert on tags begin select raise(fail, ''); end")
        client.create_run("0", 1, {}, "run")
        with pytest.raises(Exception, match="INTO tags"):
            client.search_experiments()
        assert not other.execute("select * from runs").fetchall()
        other.execute("drop trigger full")
    assert [run.info.run_name for run in client_of(tmp_path).search_runs(["0"])] == ["run"]
