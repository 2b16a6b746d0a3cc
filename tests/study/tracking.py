"""Studies with planted scores, and ways to copy them to MLflow and to read them there."""

import json
from unittest import mock

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.tracking.mirror import Mirror
from arcl_tune.tracking.store import Store
from benchmarks.simulation import ALPHA, finished_run, search_design


def plant(bench, seed=0, score=50):
    trial = bench.folder.read_trial(0)
    bench.folder.write_run(trial, run := finished_run(trial, seed, score))
    return run


def plant_study(root, scores, name="study", **file):
    """A search over α whose trials have these scores by seed. Forgetting grows with the score."""
    study, records = search_design(ALPHA, len(scores), len(scores[0]), **file)
    folder = StudyFolder(root / name)
    folder.write_study(study)
    for record, row in zip(records, scores, strict=True):
        folder.write_trial(record)
        for seed, score in enumerate(row):
            if score is not None:
                folder.write_run(record, finished_run(record, seed, score, forgetting=score / 10))
    return folder


def mirror(path, is_live=False, with_answer=False):
    """Copy a study as a new command would, and return its experiment's id."""
    copier = Mirror(path, Store.at(path.parent))
    copier.computes_answer = with_answer
    return copier.sync(is_live)


def client_of(root):
    with Store.at(root).writing() as client:
        return client


def table(client, experiment):
    """The columns and the runs of the saved view, asked for as MLflow's page asks."""
    saved = client.get_experiment(experiment).tags["mlflow.sharedViewState.arcl-tune"]
    view = json.loads(json.loads(saved)["state"])
    direction = "ASC" if view.get("orderByAsc") else "DESC"
    order = [f"{view['orderByKey']} {direction}"] if "orderByKey" in view else None
    runs = client.search_runs([experiment], view.get("searchFilter", ""), order_by=order)
    return [column.split("`")[1] for column in view["selectedColumns"]], runs


def spied(method, effect=None, kind=None):
    """A context that records the calls of a method of MLflow's client, or replaces its effect."""
    from mlflow import MlflowClient

    kind = kind or MlflowClient
    effect = effect or getattr(kind, method)
    return mock.patch.object(kind, method, autospec=True, side_effect=effect)
