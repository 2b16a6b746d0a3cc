"""Pretrained weights as part of a study's identity."""

import shutil
from pathlib import Path

import pytest
import torch

import arcl_tune
from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.core.backbones import build_backbone
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.errors import InputError
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.store.tensors import load_trained_state
from tests.core.test_timm import RESNET, on_the_hub
from tests.study.helpers import UNDEFENDED, Bench, trained

pytestmark = pytest.mark.usefixtures("unmirrored")

FAA = "val/class_il/clean_faa"


def train(values, **options):
    return arcl_tune.train(overrides=UNDEFENDED | values, progress=False, **options)


def final(results):
    return next(results.path.glob("runs/*/final.pt"))


def test_an_earlier_run_pretrains_the_backbone_but_not_the_head():
    earlier = train({"learner.name": "joint", "train.epochs": 10}, seed=5)
    still = {"train.lr": 1e-30}
    fresh = torch.load(final(train(still)))["network"]
    source = torch.load(final(earlier))["network"]
    runs = [
        train(still | {"backbone.weights": place})
        for place in (earlier.path, final(earlier).parent, final(earlier))
    ]
    assert runs[0].path == runs[1].path == runs[2].path
    for name, weight in torch.load(final(runs[0]))["network"].items():
        assert torch.equal(weight, (source if name.startswith("backbone") else fresh)[name])
    scratch, pretrained = train({}), train({"backbone.weights": earlier.path})
    assert pretrained.best["metrics"][FAA] > scratch.best["metrics"][FAA] + 10


def test_weights_may_move_but_not_change(tmp_path):
    def bench(weights):
        study = {"fixed": UNDEFENDED | {"backbone.weights": weights}, "space": {"train.lr": [0.1]}}
        return Bench(tmp_path, study, points=[] if Path("study").exists() else [{"train.lr": 0.1}])

    first, second = (final(train({}, seed=seed)) for seed in (0, 1))
    shutil.copy(first, "w.pt")
    bench("w.pt").run(stop_after_tasks=1)
    Path("w.pt").rename("moved.pt")
    resumed = bench("moved.pt").run()
    assert resumed.matrices == train({"backbone.weights": first}).rows[0]["matrices"]
    shutil.copy(second, "moved.pt")
    with pytest.raises(InputError, match=r"backbone.weights: digest \w+ -> digest"):
        bench("moved.pt")
    with pytest.raises(InputError, match=r"backbone.weights: .* -> none"):
        bench("none")


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (".", "neither a file nor a finished run"),
        ("imagenet", "does not exist; or give none or torchvision or timm"),
        ("torchvision", "none that fit small_cnn"),
        ("timm", "for a backbone.name of the form timm:NAME"),
    ],
)
def test_weights_that_cannot_be_had_are_refused(weights, cause):
    with pytest.raises(InputError, match=cause):
        train({"backbone.weights": weights})


def test_a_files_normalisation_reaches_the_worker_and_identifies_the_run(tmp_path):
    weights = build_backbone(BackboneSettings(), ImageShape(8, 8, 1)).state_dict()
    runs = []
    for mu in (0.25, 0.75):
        torch.save(weights | {"mu": torch.tensor(mu), "sigma": torch.tensor(0.5)}, "w.pt")
        bench = trained(tmp_path / str(mu), {"backbone.weights": "w.pt"})
        network = load_trained_state(bench.file("final.pt"))["network"]
        assert (network["mean"].item(), network["std"].item()) == (mu, 0.5)
        runs.append(bench.file("final.pt").parent.name)
    assert runs[0] != runs[1]


def test_only_the_command_downloads_a_timm_model(tmp_path, monkeypatch):
    theirs = on_the_hub(RESNET, monkeypatch)
    fixed = {"backbone.name": f"timm:timm/{RESNET}", "defense.name": "none", "train.epochs": 1}
    fixed |= {"data.tasks": 1, "data.train_per_class": 1, "data.eval_per_class": 1}
    study = {"fixed": fixed | {"train.precision": "float32"}, "space": {"train.lr": [1e-30]}}
    bench = Bench(tmp_path, study | {"seeds": [0]}, points=[{"train.lr": 1e-30}])
    monkeypatch.delattr("timm.models._builder.load_state_dict_from_hf")
    run = bench.run()
    assert run.status == "finished" and all(key.startswith("arcl_tune/") for key in run.code)
    stored = StoredRun(bench.folder, bench.folder.read_trial(0), run)
    backbone = stored.load(*bench.benchmarks.values(), torch.device("cpu")).network.backbone
    assert torch.equal(backbone.layers.conv1[0].weight, theirs.conv1[0].weight)
    assert backbone.working_pixels == 160 * 160
