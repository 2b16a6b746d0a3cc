import math
import shutil
import socket

import pytest

import arcl_tune
from arcl_tune.tracking.mirror import Mirror
from arcl_tune.tracking.store import Store, without_credentials
from tests.study.helpers import OBJECTIVE, SMALL, STUDY, Bench, mlflow_runs

CURVE = "curve/val/class_il/clean_accuracy"


def sync(root, is_live=False):
    Mirror(root / "small", Store.at(root)).sync(is_live)
    return mlflow_runs(root, "small")


def test_curves_arrive_by_task_and_scores_only_at_the_end(tmp_path):
    bench = Bench(tmp_path, STUDY | {"seeds": [0]})
    bench.run(stop_after_tasks=2)
    client, (parent,), (child,) = sync(tmp_path, is_live=True)
    assert child.info.status == "RUNNING" and OBJECTIVE not in child.data.metrics
    assert len(client.get_metric_history(child.info.run_id, CURVE)) == 2
    assert not parent.data.metrics
    assert sync(tmp_path)[2][0].info.status == "KILLED"

    run = bench.run()
    _, (parent,), (child,) = sync(tmp_path)
    curve = client.get_metric_history(child.info.run_id, CURVE)
    assert sorted(point.step for point in curve) == [1, 2, 3, 4, 5]
    assert child.data.metrics[CURVE] == run.metrics["val/class_il/clean_faa"]
    assert parent.data.metrics[OBJECTIVE] == run.metrics[OBJECTIVE]

    # An added seed that diverges takes the trial's mean away.
    Bench(tmp_path)
    diverged = run.model_copy(update={"seed": 1, "metrics": {}})
    diverged.end("diverged", "not finite")
    bench.folder.write_run(bench.folder.read_trial(0), diverged)
    _, (parent,), children = sync(tmp_path)
    assert len(children) == 2 and math.isnan(parent.data.metrics[OBJECTIVE])


def test_the_mirror_survives_what_users_do_to_it(tmp_path):
    root = tmp_path / "first"
    bench = Bench(root)
    bench.run(seed=0), bench.run(seed=1)
    client, _, children = sync(root)

    client.delete_run(children[0].info.run_id)
    assert len(sync(root)[2]) == 1
    client.delete_experiment(children[0].info.experiment_id)
    assert len(sync(root)[2]) >= 1

    moved = shutil.move(root, tmp_path / "moved")
    client, _, children = sync(moved)
    assert len(children) == 2 and not root.exists()
    assert len(client.list_artifacts(children[0].info.run_id)) == 2

    shutil.rmtree(moved / "small")
    Bench(moved).run()
    sync(moved)
    names = [experiment.name for experiment in client.search_experiments()]
    assert len(mlflow_runs(moved, "small")[2]) == 2
    assert [len(mlflow_runs(moved, n)[2]) for n in names if n.startswith("small (")] == [1]


def test_a_dead_server_costs_no_run_and_leaks_no_password(tmp_path, monkeypatch, caplog):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{unlistening.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        results = arcl_tune.train(overrides=SMALL, root=tmp_path, name="small")
    assert results.is_complete and not (tmp_path / "mlflow.db").exists()
    assert "MLflow is behind" in caplog.text and "hunter2" not in caplog.text
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert sync(tmp_path)[2][0].data.metrics[OBJECTIVE] == results.best["metrics"][OBJECTIVE]


@pytest.mark.parametrize("uri", ["https://u:p@ss@host/x", "https://host/x?token=secret"])
def test_credentials_are_stripped(uri):
    assert without_credentials(f"to {uri} failed") == "to https://host/x failed"
