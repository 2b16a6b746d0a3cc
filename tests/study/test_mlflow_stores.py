"""Stores and servers of other kinds, and what using MLflow leaves in the process."""

import logging
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from arcl_tune.errors import StudyError
from arcl_tune.tracking import follow, store
from arcl_tune.tracking.store import PREFIX_VARIABLE, Store
from arcl_tune.tracking.ui import open_interface
from tests.study.helpers import COMMAND, OBJECTIVE
from tests.study.tracking import client_of, mirror, plant_study, spied


def scores(root, experiment):
    runs = client_of(root).search_runs([experiment], "tags.kind = 'run'")
    return sorted(round(run.data.metrics[OBJECTIVE]) for run in runs)


def test_artifacts_that_cannot_be_written_hold_back_no_metric(tmp_path, caplog):
    folder = plant_study(tmp_path, [[10, 20], [30, 40]])
    (obstacle := tmp_path / ".mlflow-artifacts").touch()
    experiment = mirror(folder.path)
    assert scores(tmp_path, experiment) == [10, 20, 30, 40]
    assert caplog.text.count("MLflow lacks artifacts") == len(caplog.records) == 1
    obstacle.unlink()
    mirror(folder.path)
    assert len(list(obstacle.rglob("matrices.json"))) == 4


def test_a_run_that_mlflow_refuses_holds_back_no_other(tmp_path, caplog):
    folder = plant_study(tmp_path, [[10], [30]])
    trial = folder.snapshot().trials[0]
    trial.runs[0].settings["bad@name"] = 1
    folder.write_run(trial.record, trial.runs[0])
    found = client_of(tmp_path).search_runs([mirror(folder.path)], "tags.trial = '1'")
    assert [run.data.metrics[OBJECTIVE] for run in found] == pytest.approx([30, 30])
    assert len(caplog.records) == 1 and "bad@name" in caplog.text


def with_schema(path, revision):
    """An empty store that another version of MLflow has left."""
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    store.migrate(path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("insert into experiment_tags values ('mine', 'kept', 0)")
        if revision == "newer":
            database.execute("update alembic_version set version_num = 'ffffffffffff'")
    if revision == "older":
        command.downgrade(_get_alembic_config(f"sqlite:///{path}"), "-1")
    return path.read_bytes()


def test_the_embedded_store_of_an_older_mlflow_is_upgraded(tmp_path, monkeypatch, caplog):
    # MLflow upgrades a store by itself only if that lacks a whole table.
    with_schema(tmp_path / "mlflow.db", "older")
    monkeypatch.setattr("mlflow.store.db.utils._all_tables_exist", lambda engine: True)
    assert scores(tmp_path, mirror(plant_study(tmp_path, [[10]]).path)) == [10]
    assert client_of(tmp_path).get_experiment("0").tags["mine"] == "kept"
    assert "was upgraded" in caplog.text


@pytest.mark.parametrize(
    ("uri", "remedy"),
    [
        ("", "pip install --upgrade mlflow"),
        ("sqlite:///ROOT/mlflow.db", 'mlflow db upgrade "$MLFLOW_TRACKING_URI"'),
        ("unknown://127.0.0.1/x", "install the service's plug-in"),
        ("databricks", PREFIX_VARIABLE),
    ],
)
def test_ui_says_what_to_do_about_a_store_that_it_cannot_open(tmp_path, monkeypatch, uri, remedy):
    before = with_schema(tmp_path / "mlflow.db", "newer")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.replace("ROOT", str(tmp_path)))
    monkeypatch.setenv("DATABRICKS_HOST", "http://127.0.0.1:9")
    with pytest.raises(StudyError) as refusal:
        open_interface(plant_study(tmp_path, [[10]]).path, tmp_path, None, print)
    assert remedy in str(refusal.value) and (tmp_path / "mlflow.db").read_bytes() == before


def test_a_file_store_works(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "file:./mlruns")
    folder = plant_study(tmp_path, [[10, 20]])
    mirror(folder.path)
    assert scores(tmp_path, mirror(folder.path)) == [10, 20] and Path("mlruns").is_dir()


def test_only_paths_and_databases_are_local():
    local = [
        "mlruns",
        "/a:b",
        "file:./x",
        "sqlite:///x",
        "postgresql+psycopg2://h/d",
        "databricks2",
    ]
    served = ["HTTPS://h", "azureml://h/x", "arn:aws:sagemaker:r:1:x/y", "databricks://profile"]
    found = [Store(Path(), uri).is_server for uri in local + served]
    assert found == [False] * len(local) + [True] * len(served)


@pytest.mark.parametrize("uri", ["azureml://127.0.0.1/x", "databricks"])
def test_a_service_gets_prefixed_names_and_chooses_its_artifacts_place(tmp_path, monkeypatch, uri):
    folder, stand_in, said = plant_study(tmp_path, [[10]]), client_of(tmp_path), []
    monkeypatch.setattr(Store, "_client", lambda self: stand_in)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv(PREFIX_VARIABLE, "/Users/me/")
    with spied("create_experiment") as creations:
        open_interface(folder.path, tmp_path, None, said.append)
    assert [call.args[1:3] for call in creations.mock_calls] == [("/Users/me/study", None)]
    assert said[0].endswith("open the experiment /Users/me/study")
    assert scores(tmp_path, stand_in.get_experiment_by_name("/Users/me/study").experiment_id) == [
        10
    ]


def test_no_variable_or_silenced_logger_stays_behind(tmp_path, monkeypatch):
    folder, logger = plant_study(tmp_path, [[10]]), logging.getLogger("mlflow.store")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "77")
    before = dict(os.environ)
    with follow.mirrored(folder.path, Store.at(tmp_path), with_answer=False):
        assert os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] == "1"
        assert os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] == "77"
    assert dict(os.environ) == before and logger.isEnabledFor(logging.WARNING)


def test_a_command_needs_no_open_stream(tmp_path):
    command = [*COMMAND, "export", plant_study(tmp_path, [[10]]).path]
    assert subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *command]).returncode == 0
