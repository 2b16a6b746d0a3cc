"""The built-in backbones, and loading pretrained weights."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional
from torchvision import models

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.core.backbones import build_backbone
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.errors import InputError

SHAPE = ImageShape(64, 64, 3)


def build(name, weights="none", **others):
    return build_backbone(BackboneSettings(name=name, weights=str(weights), **others), SHAPE)


def pixels_to_features(backbone):
    return Network(backbone, torch.nn.Identity(), ([0.1] * 3, [0.9] * 3)).eval()


@pytest.mark.parametrize(
    ("name", "head", "maps"),
    [
        ("resnet50", "fc", [(64, 32), (256, 16), (512, 8), (1024, 4), (2048, 2)]),
        (
            "efficientnet_b2",
            "classifier",
            [(32, 32), (16, 32), (24, 16), (48, 8), (88, 4), (120, 4), (208, 2), (1408, 2)],
        ),
    ],
)
def test_with_torchvisions_weights_a_backbone_is_torchvisions(name, head, maps, monkeypatch):
    images = torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    theirs = models.get_model(name)
    for norm in theirs.modules():
        norm.momentum = 1.0
    with torch.no_grad():
        theirs(images)  # running statistics that are not the initial ones
    # Where torchvision looks before it downloads.
    monkeypatch.setenv("TORCH_HOME", "torch")
    cached = Path(
        "torch/hub/checkpoints", Path(models.get_model_weights(name).IMAGENET1K_V1.url).name
    )
    cached.parent.mkdir(parents=True)
    torch.save(theirs.state_dict(), cached)
    setattr(theirs, head, torch.nn.Identity())
    network = Network(build(name, "torchvision"), torch.nn.Identity(), ([0.0], [1.0])).eval()
    with torch.no_grad():
        expected = theirs.eval()(images)
        for model in (network, FrozenNetwork(network, torch.float32)):
            assert (model(images) - expected).norm() < 0.01 * expected.norm()
        found = network.feature_maps(images)[1:]
        assert [tuple(each.shape[1:3]) for each in found] == maps
        assert all(each.min() < -0.3 for each in found)  # below any ReLU or SiLU
        assert network.train()(images[:1, :1, :8, :8]).isfinite().all()  # grey, tiny and alone


@pytest.fixture(scope="module")
def state():
    return {name: value.contiguous() for name, value in build("resnet18").state_dict().items()}


@pytest.fixture(scope="module")
def small():
    return {name: value.contiguous() for name, value in build("small_cnn").state_dict().items()}


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def shifted(state):
    return {name: value + 1 for name, value in state.items()}


MEAN, STD = torch.tensor([0.5, 0.4, 0.3]), torch.tensor([0.25, 0.2, 0.3])
NORMALISATION = {"mean": MEAN, "std": STD}
BESIDE = {
    "args": argparse.Namespace(lr=0.1, out=Path("runs"), eps=np.float32(0.03)),
    "best": np.float64(0.5),
    "history": np.arange(3),
    "torch": torch.__version__,
}


class Writes:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    "saved",
    [
        lambda s: s | {"fc.weight": torch.ones(3, 512)},
        lambda s: {"epoch": 3, "state_dict": prefixed("module.", s)},
        lambda s: {name.replace("downsample", "shortcut"): value for name, value in s.items()},
        lambda s: {name: value for name, value in s.items() if "num_batches" not in name},
        lambda s: prefixed("backbone.", s) | {"head.weight": torch.ones(3, 512)},
        lambda s: prefixed("0.", s) | {"1.weight": torch.ones(3, 512), "1.bias": torch.ones(3)},
        lambda s: {"model": s, "rng": torch.get_rng_state(), "best": {"acc": torch.ones(())}},
        lambda s: prefixed("net.", s) | prefixed("alias.", s),
        lambda s: {
            "model": s,
            "loss_mean": torch.ones(()),
            "mlp": {"1.running_mean": torch.ones(9)},
        },
        lambda s: {"teacher": {name: torch.ones(1) for name in s}, "model": s},
        lambda s: {"model_state": s} | BESIDE,
        lambda s: {"state": {"model_state": s, "epoch": 1}},
        lambda s: {n.replace("layer1.", "layer1._orig_mod."): v for n, v in s.items()},
        lambda s: s | {"_features.0.weight": s["conv1.weight"], "_features.1.bias": s["bn1.bias"]},
        lambda s: s | {"stem.weight": s["conv1.weight"].clone()},
    ],
    ids=[
        *("with a head", "wrapped", "shortcut", "no counters"),
        *("head beside it", "sequential", "checkpoint", "two names"),
        *("other means", "another architecture", "options and scores", "nested"),
        *("compiled layer", "second name", "second name for a copy"),
    ],
)
def test_weights_as_people_save_them(state, saved):
    torch.save(saved(state), "w.pth")
    loaded = build("resnet18", "w.pth").state_dict()
    assert all(torch.equal(loaded[name], state[name]) for name in state)


def test_a_file_in_torchs_former_format_with_numpy_1s_names(small):
    torch.save({"net": small} | BESIDE, "w.pt", _use_new_zipfile_serialization=False)
    Path("w.pt").write_bytes(Path("w.pt").read_bytes().replace(b"numpy._core", b"numpy.core"))
    assert torch.equal(build("small_cnn", "w.pt").first.weight, small["first.weight"])


def test_a_safetensors_file(small):
    save_file(small, "w.safetensors")
    assert torch.equal(build("small_cnn", "w.safetensors").first.weight, small["first.weight"])
    Path("w.safetensors").write_bytes(Path("w.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="not a complete"):
        build("small_cnn", "w.safetensors")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "bn1.bias"}, "They lack bn1.bias"),
        (lambda s: s | {"layer1.2.bn1.bias": torch.ones(64)}, "They also have layer1.2.bn1.bias"),
        (lambda s: models.resnet18().state_dict(), r"conv1.weight \(\[64, 3, 7, 7\], not"),
        (lambda s: s | {"bn1.bias": torch.full([64], torch.nan)}, "not finite in bn1.bias"),
        (lambda s: torch.nn.Linear(1, 1), r"torch.save\(model.state_dict\(\)"),
        (lambda s: torch.ones(1), "holds a Tensor"),
        (
            lambda s: prefixed("model.", s) | prefixed("old.", shifted(s)),
            r"several networks that fit, under old\.\* and model\.\*",
        ),
        (lambda s: s | prefixed("ema.", shifted(s)), r"under no prefix and ema\.\*"),
        (lambda s: {"model": s, "model_ema": shifted(s)}, r"model\.\* and model_ema\.\*"),
        (lambda s: s | prefixed("_orig_mod.", shifted(s)), "two different tensors for conv1"),
        (lambda s: s | {"mean": MEAN}, "also have mean"),
        (lambda s: s | {"mean": MEAN * 255, "std": STD * 255}, "also have mean, std"),
        (lambda s: s | {"mean": MEAN, "std": 0 * STD}, "also have mean, std"),
        (lambda s: s | NORMALISATION | {"mu": STD, "sigma": STD}, "also have mean, mu, sigma"),
        (lambda s: prefixed("0.", s) | prefixed("1.", NORMALISATION), "also have 1.mean"),
        (lambda s: {"net": s, "hook": Writes()}, "cannot be read without running code"),
        (lambda s: prefixed("1.", s) | {"0.weight": torch.ones(3, 3)}, "also have 0.weight"),
    ],
)
def test_weights_that_do_not_fit_are_refused(state, saved, cause):
    torch.save(saved(state), "w.pth")
    with pytest.raises(InputError, match=cause):
        build("resnet18", "w.pth")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "saved",
    [
        lambda s: s | {"mu": MEAN.view(1, 3, 1, 1), "sigma": STD.view(1, 3, 1, 1)},
        lambda s: prefixed("0.", NORMALISATION) | prefixed("1.", s),
        lambda s: prefixed("normalize.", NORMALISATION) | prefixed("model.", s),
        lambda s: {"state_dict": s | NORMALISATION, "mean": STD, "std": MEAN},
        lambda s: {
            "model": prefixed("module.model.", s)
            | prefixed("module.attacker.model.", s)
            | prefixed("module.normalizer.new_", NORMALISATION)
            | prefixed("module.attacker.normalize.new_", NORMALISATION)
        },
    ],
    ids=["RobustBench", "sequential", "named layer", "wrapped", "robustness library"],
)
def test_a_files_normalisation_is_used_and_handed_on(small, saved):
    torch.save(saved(small), "w.pth")
    torch.save(build("small_cnn", "w.pth").pretrained_state(), "copy.pt")
    plain, images = build("small_cnn").eval(), torch.rand(2, 3, 64, 64)
    plain.load_state_dict(small)
    expected = plain((images - MEAN[:, None, None]) / STD[:, None, None])[0]
    for file in ("w.pth", "copy.pt"):
        assert torch.equal(pixels_to_features(build("small_cnn", file))(images), expected)
    with pytest.raises(InputError, match="holds a normalisation of the input, but raw_pixels"):
        build("small_cnn", "w.pth", raw_pixels=True)


@pytest.mark.parametrize(
    "metadata",
    [
        NORMALISATION,
        {"mean": [0.5], "std": [0.5]},
        {"mean": MEAN.numpy(), "std": STD.numpy()},
        {"args": {"mean": [0.5], "std": [0.5]}, "hyper_parameters": {"sigma": [0.1, 2.0]}},
        {"accuracy": NORMALISATION},
    ],
)
def test_what_is_outside_the_state_dict_is_no_normalisation(small, metadata):
    torch.save({"state_dict": small} | metadata, "w.pth")
    loaded = build("small_cnn", "w.pth").pretrained_state()
    assert loaded.keys() == small.keys()
    assert all(torch.equal(loaded[name], small[name]) for name in small)


def test_weights_that_were_trained_on_raw_pixels(small):
    torch.save(small, "w.pth")
    backbone, images = build("small_cnn", "w.pth", raw_pixels=True), torch.rand(2, 3, 64, 64)
    assert torch.equal(pixels_to_features(backbone)(images), backbone(images)[0])


class Tied(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 4, 64)
        self.layers = torch.nn.Sequential(self.stem, torch.nn.Flatten())

    def forward(self, images):
        return self.layers(images)


@pytest.mark.parametrize("prefix", ["stem.", "layers.0."])
def test_a_layer_with_two_names_needs_only_one_in_the_file(prefix):
    layer = torch.nn.Conv2d(3, 4, 64)
    save_file(prefixed(prefix, layer.state_dict()), "w.safetensors")
    assert torch.equal(build(f"{__name__}:Tied", "w.safetensors").layers.stem.weight, layer.weight)


def preactivated(state, images, blocks, projection, last):
    """He et al.'s pre-activation network, from a state dict with RobustBench's names."""

    def conv(name, maps, stride=1):
        weight = state[f"{name}.weight"]
        return functional.conv2d(maps, weight, stride=stride, padding=weight.shape[-1] // 2)

    def activate(name, maps):
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(maps, *(state[f"{name}.{p}"] for p in parts)).relu()

    maps = conv("conv1", images)
    for stage, names in enumerate(blocks):
        for number, name in enumerate(names):
            stride, active = 2 if stage and not number else 1, activate(f"{name}.bn1", maps)
            if f"{name}.{projection}.weight" in state:
                maps = conv(f"{name}.{projection}", active, stride)
            inner = activate(f"{name}.bn2", conv(f"{name}.conv1", active, stride))
            maps = maps + conv(f"{name}.conv2", inner)
    return activate(last, maps).mean(dim=(2, 3))


@pytest.mark.parametrize(
    ("name", "published", "layout", "maps"),
    [
        (
            "preact_resnet18",
            11_172_170,
            ([[f"layer{s}.{b}" for b in (0, 1)] for s in (1, 2, 3, 4)], "shortcut.0", "bn"),
            [(64, 8), (64, 8), (128, 4), (256, 2), (512, 1)],
        ),
        (
            "wrn_28_10",
            36_479_194,
            ([[f"block{s}.layer.{b}" for b in range(4)] for s in (1, 2, 3)], "convShortcut", "bn1"),
            [(16, 8), (160, 8), (320, 4), (640, 2)],
        ),
    ],
)
@torch.no_grad()
def test_the_networks_of_robustness_papers(name, published, layout, maps):
    backbone, images = build(name), torch.randn(2, 3, 8, 8)
    head = 10 * (backbone.feature_count + 1)
    assert sum(weight.numel() for weight in backbone.parameters()) + head == published
    for tensor in backbone.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1)
    expected = preactivated(backbone.state_dict(), images, *layout)
    network = Network(backbone, torch.nn.Identity(), ([0.0], [1.0])).eval()
    for model in (network, FrozenNetwork(network, torch.float32)):
        assert (model(images) - expected).norm() < 1e-4 * expected.norm()
    assert [tuple(each.shape[1:3]) for each in network.feature_maps(images)[1:]] == maps
    assert len(backbone.dropout_sites()) == 2 * sum(map(len, layout[0]))
