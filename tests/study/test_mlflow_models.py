"""A confirmation's winner as an MLflow model."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import arcl_tune
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.set_aside import set_aside
from arcl_tune.tracking import model_export
from benchmarks.simulation import finished_run
from tests.study.helpers import UNDEFENDED, Bench, without_ray
from tests.study.tracking import client_of, mirror, spied, table

BACKBONE = """
from torch import nn

class Net(nn.Linear):
    def forward(self, x):
        return super().forward(x.reshape(len(x), -1)).relu()

def net(shape):
    return Net(64, 16)
"""
OPEN = """
import sys, mlflow, torch
mlflow.set_tracking_uri("sqlite:///mlflow.db")
images = torch.load("images.pt").requires_grad_()
scores = mlflow.pytorch.load_model(sys.argv[1]).eval()(images)
(gradient,) = torch.autograd.grad(scores[:, 0].sum(), images)
torch.cuda.is_available = lambda: True
single = mlflow.pyfunc.load_model(sys.argv[1]).predict(images[:1].detach().numpy())
assert not sys.modules.keys() & {"arcl_tune", "mine"}
torch.save([scores.detach(), gradient, torch.from_numpy(single)], "opened.pt")
"""


@pytest.fixture(autouse=True)
def exporting(monkeypatch):
    monkeypatch.setattr("arcl_tune.api.launch.export_winners", model_export.export_winners)


def searched(root, fixed, **file):
    """A search in which each variant's second rate wins, although it learns nothing."""
    study = {"fixed": UNDEFENDED | fixed, "space": {"train.lr": [0.1, 1e-9]}, "seeds": [0]}
    folder = Bench(root, study | file, points=[]).folder
    record = folder.read_study()
    cells = [(v, rate) for v in file.get("variants", [None]) for rate in (0.1, 1e-9)]
    for number, (variant, rate) in enumerate(cells):
        own = record.spec.variants.get(variant, {})
        folder.write_trial(trial := record.new_trial(number, own | {"train.lr": rate}, variant))
        folder.write_run(trial, finished_run(trial, 0, 40 + number))
    return folder.path


def confirm(study, **options):
    with without_ray():
        return arcl_tune.confirm(study, seeds=[5], progress=False, report=False, **options)


def logged(path):
    return client_of(path.parent).search_logged_models([mirror(path)])


def test_the_searchs_winner_opens_elsewhere_without_its_code_or_data(tmp_path, caplog):
    Path("mine.py").write_text(BACKBONE)
    fixed = {"backbone.name": "mine:net", "learner.name": "icarl", "data.class_order": 3}
    study = searched(tmp_path, fixed)
    results = confirm(study, top=2)
    (model,) = logged(results.path)
    assert model.params == {"train.lr": "1e-09", "seed": "5"} and "MLflow" not in caplog.text
    _, runs = table(client := client_of(tmp_path), model.experiment_id)
    assert [run.data.tags["variant"] for run in runs] == ["trial_1", "trial_0"]
    assert not any("objective" in run.data.metrics for run in runs)
    (output,) = client.get_run(model.source_run_id).outputs.model_outputs
    assert output.model_id == model.model_id

    images = torch.rand(5, 1, 8, 8, requires_grad=True)
    scores = arcl_tune.load_model(results.path)(images)
    (gradient,) = torch.autograd.grad(scores[:, 0].sum(), images)
    torch.save(images.detach(), "images.pt")
    Path("mine.py").unlink()
    del sys.modules["mine"]
    (tmp_path / "mlflow.db").unlink()
    (model,) = logged(results.path)
    subprocess.run([sys.executable, "-c", OPEN, model.model_uri], check=True)
    torch.testing.assert_close(torch.load("opened.pt"), [scores, gradient, scores[:1]])
    assert gradient.any()

    import mlflow.pytorch

    with pytest.raises(RuntimeError, match="size"):  # which the backbone's `reshape` would take
        mlflow.pytorch.load_model(model.artifact_location)(images.permute(0, 2, 3, 1))


def test_each_variants_model_is_logged_once_and_follows_its_run(tmp_path, monkeypatch, caplog):
    def save(model, path):
        path.mkdir()
        (path / "MLmodel").touch()

    variants = {"er": {}, "d.e/r": {"learner.name": "der"}}
    study = searched(tmp_path, {}, variants=variants, trials=2)
    with mock.patch.object(model_export, "_export", side_effect=RuntimeError("no graph")):
        path = confirm(study).path
    assert caplog.text.count("no graph") == 1 and not logged(path)

    monkeypatch.setattr(model_export, "_save", save)
    with spied("log_model_artifacts", OSError("full")):
        confirm(study)
    assert caplog.text.count("full") == 1
    first = {model.name: model.model_id for model in logged(path) if model.status == "READY"}
    assert first.keys() == {"er", "d_e_r"} and len(logged(path)) == 2

    folder = StudyFolder(path)
    set_aside(folder, folder.read_trial(0), 5)  # as --retrain does
    confirm(study)
    now = {model.name: model.model_id for model in logged(path)}
    assert now["er"] != first["er"] and now["d_e_r"] == first["d_e_r"] and len(logged(path)) == 2
