"""The built-in backbones, and loading pretrained weights."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torchvision import models

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.core.backbones import build_backbone
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.errors import InputError

SHAPE = ImageShape(64, 64, 3)


def build(name, weights="none"):
    return build_backbone(BackboneSettings(name=name, weights=str(weights)), SHAPE)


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


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def shifted(state):
    return {name: value + 1 for name, value in state.items()}


NORMALISATION = {"mean": torch.full([3], 0.5), "std": torch.full([3], 0.25)}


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
    ],
    ids=[
        *("with a head", "wrapped", "shortcut", "no counters"),
        *("head beside it", "sequential", "checkpoint", "two names"),
        *("other means", "another architecture"),
    ],
)
def test_weights_as_people_save_them(state, saved):
    torch.save(saved(state), "w.pth")
    loaded = build("resnet18", "w.pth").state_dict()
    assert all(torch.equal(loaded[name], state[name]) for name in state)


def test_a_safetensors_file():
    state = {name: value.contiguous() for name, value in build("small_cnn").state_dict().items()}
    save_file(state, "w.safetensors")
    assert torch.equal(build("small_cnn", "w.safetensors").first.weight, state["first.weight"])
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
        (lambda s: prefixed("0.", NORMALISATION) | prefixed("1.", s), "also have 0.mean, 0.std"),
        (lambda s: {"state_dict": s} | NORMALISATION, "also have mean, std"),
        (lambda s: {"state_dict": s, "mean": [0.5], "std": (0.2,)}, "also have mean, std"),
        (lambda s: prefixed("1.", s) | {"0.weight": torch.ones(3, 3)}, "also have 0.weight"),
    ],
)
def test_weights_that_do_not_fit_are_refused(state, saved, cause):
    torch.save(saved(state), "w.pth")
    with pytest.raises(InputError, match=cause):
        build("resnet18", "w.pth")
