"""`arcl-tune ui`, and the mirror writing to the MLflow server that it starts."""

import io
import json
import re
import subprocess
import threading
import urllib.request
from contextlib import nullcontext
from types import SimpleNamespace

import psutil
import pytest

from arcl_tune.tracking import ui
from tests.study.helpers import COMMAND, OBJECTIVE, STUDY, Bench, mlflow_runs, root_with_store
from tests.study.tracking import mirror, plant, plant_study, spied


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The command, on a study that MLflow does not have yet."""
    root = tmp_path_factory.mktemp("ui") / "a b?"
    plant(Bench(root_with_store(root)))
    command = [*COMMAND, "ui", "a b?/small"]
    process = psutil.Popen(command, cwd=root.parent, stdout=subprocess.PIPE, text=True)
    try:
        line = process.stdout.readline()
        url, experiment = re.search(r"(http\S+)/#/experiments/(\d+)", line).groups()
        yield SimpleNamespace(root=root, process=process, url=url, experiment=experiment)
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait(30)


def test_ui_copies_the_runs_and_serves_them_on_loopback(served):
    request = urllib.request.Request(
        f"{served.url}/api/2.0/mlflow/runs/search",
        json.dumps({"experiment_ids": [served.experiment]}).encode(),
        {"Content-Type": "application/json"},
    )
    runs = json.load(urllib.request.urlopen(request))["runs"]
    names = {run["info"]["run_name"] for run in runs}
    assert names == {"trial 0: aflc.alpha=3.5", "trial 0, seed 0"}
    family = served.process.children(recursive=True)
    assert {c.laddr.ip for p in family for c in p.net_connections()} == {"127.0.0.1"}


def test_a_live_server_gets_the_runs_and_the_terminal_no_password(
    served, tmp_path, monkeypatch, capfd
):
    run = plant(Bench(tmp_path, STUDY | {"name": "remote"}))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", served.url.replace("://", "://me:hunter2@"))
    mirror(tmp_path / "remote")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    printed = capfd.readouterr()
    assert not printed.out and "hunter2" not in printed.err
    (child,) = mlflow_runs(served.root, "remote")[2]
    assert child.data.metrics[OBJECTIVE] == run.metrics[OBJECTIVE]


def test_a_server_gets_several_trials_at_once_and_each_run_once(served, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    folder, together = plant_study(tmp_path, [[10], [20], [30]], "many"), threading.Barrier(3)
    create_run = MlflowClient.create_run

    def beside_the_others(*arguments):
        together.wait(60)
        return create_run(*arguments)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", served.url)
    with spied("create_run", beside_the_others):
        mirror(folder.path), mirror(folder.path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    _, parents, children = mlflow_runs(served.root, "many")
    scores = {parent.info.run_id: parent.data.metrics[OBJECTIVE] for parent in parents}
    assert sorted(scores.values()) == pytest.approx([10, 20, 30]) and len(children) == 3
    assert scores == {
        c.data.tags["mlflow.parentRunId"]: c.data.metrics[OBJECTIVE] for c in children
    }


def test_ui_serves_before_the_copying_ends_and_shows_progress(tmp_path, monkeypatch, capsys):
    folder = plant_study(tmp_path, [[1], [2]])
    announced, ended = threading.Event(), threading.Event()
    say, waits = ui._say, []

    def stall(line):
        say(line)
        if line.startswith("Copying"):
            waits.append(announced.wait(10))
        elif "ended" in line:
            ended.set()

    def accepts_connections(port):
        waits.append(not any("_catch_up" in thread.name for thread in threading.enumerate()))
        return True

    server = SimpleNamespace(stdin=io.BytesIO(), poll=lambda: None, wait=lambda: ended.wait(60))
    monkeypatch.setattr(ui, "_serving", lambda store, port: nullcontext(server))
    monkeypatch.setattr(ui, "_accepts_connections", accepts_connections)
    monkeypatch.setattr(ui, "_say", stall)
    for name in ("FEW_TRIALS", "PROGRESS_SECONDS"):
        monkeypatch.setattr(ui, name, 0)
    ui.open_interface(folder.path, tmp_path, None, lambda line: announced.set())
    assert waits == [True] * 3 and "1 of 2 trials" in capsys.readouterr().err
    assert len(mlflow_runs(tmp_path, "study")[1]) == 2


# After the other tests, since it ends the server.
def test_sigterm_stops_ui_and_its_server(served):
    family = served.process.children(recursive=True)
    served.process.terminate()
    assert served.process.wait(30) == 143
    assert family and not psutil.wait_procs(family, timeout=30)[1]
