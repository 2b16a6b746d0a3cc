import json
import math
import shutil
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import pytest

import arcl_tune
from arcl_tune.api.launch import publish_report
from arcl_tune.study.store.attack_records import AttackRecord
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.set_aside import set_aside
from arcl_tune.tracking import store
from arcl_tune.tracking.batching import BatchingClient
from arcl_tune.tracking.mirror import Mirror
from arcl_tune.tracking.store import Store, without_credentials
from tests.study.helpers import (
    FIVE_TASKS,
    OBJECTIVE,
    SMALL,
    STUDY,
    Bench,
    edit_json,
    mlflow_runs,
    with_fixed,
)
from tests.study.tracking import mirror, plant, plant_study, spied

CURVE = "curve/val/class_il/clean_accuracy"


def sync(root, is_live=False):
    mirror(root / "small", is_live)
    return mlflow_runs(root, "small")


def test_curves_arrive_by_task_and_scores_only_at_the_end(tmp_path):
    bench = Bench(tmp_path, with_fixed(FIVE_TASKS) | {"seeds": [0]})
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

    extended = Bench(tmp_path, with_fixed(FIVE_TASKS))
    assert math.isnan(sync(tmp_path)[1][0].data.metrics[OBJECTIVE])
    mean = (run.metrics[OBJECTIVE] + extended.run(seed=1).metrics[OBJECTIVE]) / 2
    assert sync(tmp_path)[1][0].data.metrics[OBJECTIVE] == pytest.approx(mean)


def test_each_point_is_sent_once_by_whichever_command(tmp_path):
    bench, loss = Bench(tmp_path, STUDY | {"seeds": [0]}), "curve/epoch/loss"
    bench.run(stop_after_tasks=1)
    with spied("log_batch", kind=BatchingClient) as batches:
        client, _, (child,) = sync(tmp_path, is_live=True)
        run = bench.run()
        sync(tmp_path)
        client.set_tag(child.info.run_id, "arcl.revision", "of release 0.1.0")
        sync(tmp_path)
    own = (call.kwargs["metrics"] for call in batches.mock_calls if child.info.run_id in call.args)
    sent = [(point.key, point.step) for points in own for point in points]
    assert len(sent) == len(set(sent))
    history = client.get_metric_history(child.info.run_id, loss)
    assert {point.step: point.value for point in history} == run.curve.values("loss")
    assert len(history) == 4


def test_long_curves_wait_until_every_score_is_there(tmp_path):
    folder = plant_study(tmp_path, [[10], [20]])
    for trial, run in folder.snapshot().runs:
        for epoch in range(1, 301):
            run.curve.put(epoch, {"milliseconds": epoch, "loss": 1 / epoch})
        folder.write_run(trial, run)
    with spied("log_batch", kind=BatchingClient) as batches:
        mirror(folder.path)
    sent = [point.key for call in batches.mock_calls for point in call.kwargs["metrics"]]
    order = [name for name in sent if name in (OBJECTIVE, "curve/epoch/loss")]
    assert order == [OBJECTIVE] * 4 + ["curve/epoch/loss"] * 600


def test_scores_under_other_threats_have_names_of_their_own(tmp_path):
    bench, name = Bench(tmp_path), "val/class_il/pgd_l2_0.5_faa"

    def attacked(seed, faa, images):
        run = plant(bench, seed)
        rest = {"finished_at": run.finished_at, "seconds": 1, "pgd_faa": {}, "broken": {}}
        done = AttackRecord(
            faa={"class_il": faa}, images=images, warnings=[], environment={}, **rest
        )
        run.other_threats = {"pgd_l2_0.5": done, "pgd_l2_1e+16": done}
        bench.folder.write_run(bench.folder.read_trial(0), run)
        _, (parent,), (child, *_) = sync(tmp_path)
        assert (child.data.metrics[name], child.data.tags["pgd_l2_0.5.images"]) == (
            faa,
            str(images),
        )
        return parent.data.metrics.get(name)

    assert [attacked(0, 10, 40), attacked(1, 20, 30), attacked(1, 30, 40)] == [None, None, 20]


@pytest.mark.parametrize("is_embedded", [True, False])
def test_two_mirrors_of_one_study_double_no_run(tmp_path, monkeypatch, is_embedded):
    if not is_embedded:
        store.migrate(tmp_path / "shared.db")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    bench = Bench(tmp_path, STUDY | {"name": "twice"})
    mirrors = [Mirror(bench.folder.path, Store.at(tmp_path)) for _ in range(2)]
    for each in mirrors:
        each.sync(is_live=True)
    plant(bench, 0), plant(bench, 1)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: each.sync(is_live=True), mirrors))
    _, parents, children = mlflow_runs(tmp_path, "twice")
    assert (len(parents), len(children)) == (1, 2)


def write_page(study):
    (study / "report").mkdir()
    (study / "report" / "index.html").touch()


def test_a_report_written_beside_a_running_study_leaves_the_mirror_to_it(tmp_path):
    bench = Bench(tmp_path)
    bench.run(stop_after_tasks=1)
    own = Mirror(bench.folder.path, Store.at(tmp_path))
    with claimed(bench.folder):
        own.sync(is_live=True)
        with mock.patch("arcl_tune.api.launch.write_report", side_effect=write_page):
            publish_report(bench.folder)
        client, _, (child,) = mlflow_runs(tmp_path, "small")
        assert child.info.status == "RUNNING"
        experiment = own.sync(is_live=True)
    assert len(client.search_runs([experiment], "tags.kind = 'report'")) == 1


def test_a_score_that_a_run_no_longer_has_is_withdrawn(tmp_path):
    bench, worst = Bench(tmp_path), "val/class_il/worst_faa"
    bench.run(), bench.attack("pgd")
    assert sync(tmp_path)[2][0].data.metrics[worst] >= 0

    def withdraw(run):
        run["attacks"] = {}
        run["metrics"] = {n: v for n, v in run["metrics"].items() if n.endswith("clean_faa")}

    edit_json(bench.file("run.json"), withdraw)
    on_some = bench.attack("pgd", images=20).attacks["pgd"].worst_faa["task_il"]
    shown = sync(tmp_path)[2][0].data
    assert math.isnan(shown.metrics[worst]) and shown.tags["pgd.task_il.worst_faa"] == str(on_some)
    on_all = bench.attack("pgd").metrics[worst]
    assert sync(tmp_path)[2][0].data.metrics[worst] == on_all


def test_a_retrained_run_is_a_new_one_and_the_former_has_no_score_left(tmp_path):
    bench = Bench(tmp_path, STUDY | {"seeds": [0]})
    score = bench.run().metrics[OBJECTIVE]
    _, _, (first,) = sync(tmp_path)
    set_aside(bench.folder, bench.folder.read_trial(0), 0)
    _, (parent,), (former,) = sync(tmp_path)
    assert former.info.run_name == "set aside: trial 0, seed 0" and former.info.status == "KILLED"
    assert former.data.tags["status"] == former.data.tags["kind"] == "set aside"
    assert math.isnan(former.data.metrics[OBJECTIVE]) and math.isnan(parent.data.metrics[OBJECTIVE])
    assert former.data.metrics[f"set_aside/{OBJECTIVE}"] == score
    bench.run()
    edit_json(bench.file("run.json"), lambda run: run.update(reused_from="donor"))
    sync(tmp_path)
    _, (parent,), (new, former) = sync(tmp_path)
    assert former.info.run_id == first.info.run_id and new.data.tags["reused_from"] == "donor"
    assert "load_model" in new.data.tags and "load_model" not in former.data.tags
    assert new.data.metrics[OBJECTIVE] == parent.data.metrics[OBJECTIVE] == score


def test_names_tags_and_the_view_follow_the_study_file(tmp_path):
    plant(Bench(tmp_path))

    def shown(space):
        Bench(tmp_path, STUDY | {"space": space, "start": []}, points=[])
        client, (parent,), (child,) = sync(tmp_path)
        view = client.get_experiment_by_name("small").tags["mlflow.sharedViewState.arcl-tune"]
        assert parent.data.tags.get("dropped") == child.data.tags.get("dropped")
        columns = [c for c in json.loads(view)["selectedColumns"] if c.startswith("params")]
        return parent.info.run_name, parent.data.tags.get("dropped"), len(columns)

    assert shown(STUDY["space"]) == ("trial 0: aflc.alpha=3.5", None, 1)
    name, reason, _ = shown({"aflc.alpha": {"low": 0, "high": 1}})
    assert name == "dropped: trial 0: aflc.alpha=3.5" and "not in the space" in reason
    name, reason, columns = shown(STUDY["space"] | {"train.momentum": [0, 0.9]})
    assert name.startswith("trial 0: ") and "train.momentum=" in name
    assert (reason, columns) == (None, 2)


def test_a_launch_that_proposed_nothing_leaves_no_second_experiment(tmp_path):
    Bench(tmp_path, points=[])
    sync(tmp_path)
    plant(Bench(tmp_path))
    client, _, children = sync(tmp_path)
    assert len(children) == 1
    assert {experiment.name for experiment in client.search_experiments()} == {"Default", "small"}


def test_a_shared_store_keeps_two_studies_of_one_name_apart(tmp_path, monkeypatch):
    store.migrate(tmp_path / "shared.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    for root in (tmp_path / "mine", tmp_path / "theirs"):
        plant(Bench(root))
        client, _, _ = sync(root)
    names = [e.name for e in client.search_experiments() if e.name.startswith("small")]
    assert [len(mlflow_runs(root, name)[2]) for name in names] == [1, 1]


def test_the_mirror_survives_what_users_do_to_it(tmp_path):
    root = tmp_path / "first"
    bench = Bench(root)
    plant(bench, 0), plant(bench, 1)
    client, _, children = sync(root)

    client.delete_run(children[0].info.run_id)
    assert len(sync(root)[2]) == 1
    client.delete_experiment(children[0].info.experiment_id)
    assert len(sync(root)[2]) >= 1

    moved = shutil.move(root, tmp_path / "moved")
    client, _, children = sync(moved)
    assert len(children) == 2 and not root.exists()
    artifacts = {file.path for file in client.list_artifacts(children[0].info.run_id)}
    assert {"matrices.json", "buffer.json"} <= artifacts

    for deleted in (moved / "small", moved):
        shutil.rmtree(deleted)
        plant(Bench(moved))
        assert len(sync(moved)[2]) == 1
    with closing(sqlite3.connect(moved / "mlflow.db")) as on_disk:
        assert on_disk.execute("select count(*) from runs").fetchone() == (2,)


def test_a_store_that_was_cut_short_is_kept_and_rebuilt(tmp_path, caplog):
    plant(Bench(tmp_path))
    sync(tmp_path)
    torn = (tmp_path / "mlflow.db").read_bytes()[:100_000]
    (tmp_path / "mlflow.db").write_bytes(torn)
    assert len(sync(tmp_path)[2]) == 1
    (kept,) = tmp_path.glob("mlflow-damaged-*.db")
    assert kept.read_bytes() == torn and kept.name in caplog.text


def test_a_dead_server_costs_no_run_and_leaks_no_password(tmp_path, monkeypatch, caplog):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{unlistening.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        results = arcl_tune.train(overrides=SMALL, root=tmp_path, name="small")
    assert results.is_complete and not (tmp_path / "mlflow.db").exists()
    assert "MLflow is behind" in caplog.text and "hunter2" not in caplog.text
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    mirror(results.path)
    (run,) = mlflow_runs(tmp_path, "train")[1]
    assert run.data.metrics[OBJECTIVE] == results.best["metrics"][OBJECTIVE]


@pytest.mark.parametrize(
    "uri", ["http://me:hun/ter2@host", "me:hunter2@host", "http://host?t=ter2"]
)
def test_credentials_in_a_malformed_uri_are_stripped_too(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    shown = without_credentials(f"{uri} failed with url: /{uri.partition('host')[2]}/api")
    assert "host" in shown and "ter2" not in shown


@pytest.mark.parametrize("uri", ["https://u:p@ss@host/x", "https://host/x?token=secret"])
def test_credentials_are_stripped(uri):
    assert without_credentials(f"to {uri} failed") == "to https://host/x failed"
