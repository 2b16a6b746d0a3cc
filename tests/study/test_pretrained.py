"""Pretrained weights as part of a study's identity."""

import shutil
from pathlib import Path

import pytest
import torch

import arcl_tune
from arcl_tune.errors import InputError
from tests.study.helpers import UNDEFENDED, Bench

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
    ],
)
def test_weights_that_cannot_be_had_are_refused(weights, cause):
    with pytest.raises(InputError, match=cause):
        train({"backbone.weights": weights})
