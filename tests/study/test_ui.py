"""`arcl-tune ui`, and the mirror writing to the MLflow server that it starts."""

import json
import re
import subprocess
import urllib.request
from types import SimpleNamespace

import psutil
import pytest

from arcl_tune.tracking.mirror import Mirror
from arcl_tune.tracking.store import Store
from tests.study.helpers import COMMAND, OBJECTIVE, STUDY, Bench, mlflow_runs


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The command, on a study that has no MLflow store yet."""
    root = tmp_path_factory.mktemp("ui") / "a b?"
    Bench(root).run()
    command = [*COMMAND, "ui", "a b?/small"]
    ui = psutil.Popen(command, cwd=root.parent, stdout=subprocess.PIPE, text=True)
    try:
        url, experiment = re.search(r"(http\S+)/#/experiments/(\d+)", ui.stdout.readline()).groups()
        yield SimpleNamespace(root=root, process=ui, url=url, experiment=experiment)
    finally:
        if ui.poll() is None:
            ui.terminate()
            ui.wait(30)


def test_ui_rebuilds_the_store_and_serves_it_on_loopback(served):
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
    run = Bench(tmp_path, STUDY | {"name": "remote"}).run()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", served.url.replace("://", "://me:hunter2@"))
    Mirror(tmp_path / "remote", Store.at(tmp_path)).sync(is_live=False)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    printed = capfd.readouterr()
    assert not printed.out and "hunter2" not in printed.err
    (child,) = mlflow_runs(served.root, "remote")[2]
    assert child.data.metrics[OBJECTIVE] == run.metrics[OBJECTIVE]


# After the other tests, since it ends the server.
def test_sigterm_stops_ui_and_its_server(served):
    family = served.process.children(recursive=True)
    served.process.terminate()
    assert served.process.wait(30) == 143
    assert family and not psutil.wait_procs(family, timeout=30)[1]
