"""Folded BatchNorm and channels-last go to every network that they leave the same, and no other."""

import copy

import pytest
import torch
from timm.layers import BatchNormAct2d, Conv2dSame, StdConv2d
from torch import nn
from torch.nn import functional

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.core import deployment
from arcl_tune.core.backbones import build_backbone, fast_paths
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.errors import InputError
from tests.core.helpers import CPU, TWO_TASKS, fitted, start

SHAPE = ImageShape(8, 8, 3)


class Plain(nn.Module):
    """A stem, then the layers under test. The norm is declared first, and the conv has a bias."""

    def __init__(self, shape):
        super().__init__()
        self.norm, self.other = self.make_norm(), self.make_other()
        self.stem, self.conv = nn.Conv2d(shape.channels, 4, 1), self.make_conv()

    def make_conv(self):
        return nn.Conv2d(4, 4, 3, padding=1)

    def make_norm(self):
        return nn.BatchNorm2d(4, eps=0.1)

    def make_other(self):
        return None

    def wire(self, maps):
        return self.norm(self.conv(maps)).relu_()

    def forward(self, images):
        return self.wire(self.stem(images).tanh()).flatten(1)


def variant(base=Plain, **methods):
    return type("Variant", (base,), methods)


def wired(wire):
    return variant(wire=wire)


def hooked(layer, hook):
    def build(self, shape):
        Plain.__init__(self, shape)
        getattr(self, layer).register_forward_hook(hook)

    return variant(__init__=build)


class IgnoresItsBias(nn.Conv2d):
    def forward(self, maps):
        return functional.conv2d(maps, self.weight, None, 1, 1)


class TwoNorms(Plain):
    """AdvProp's second BatchNorm, behind a switch that reaches the attacked copy too."""

    is_attacked = False

    def make_other(self):
        return nn.BatchNorm2d(4)

    def wire(self, maps):
        return (self.other if self.is_attacked else self.norm)(self.conv(maps))


class LateShortcut(Plain):
    is_open = False

    def wire(self, maps):
        maps = self.conv(maps)
        return self.norm(maps) + maps if self.is_open else self.norm(maps)


def on_bright_images(net, maps):
    return net.conv(maps) if maps.mean() > 0.99 else net.norm(net.conv(maps))


FOLDED = {
    "plain": Plain,
    "no affine": variant(make_norm=lambda _: nn.BatchNorm2d(4, affine=False)),
    "with its activation": variant(make_norm=lambda _: BatchNormAct2d(4, act_layer=nn.SiLU)),
    "own padding": variant(make_conv=lambda _: Conv2dSame(4, 4, 3, stride=2, bias=False)),
    "both reused": wired(lambda n, x: n.norm(n.conv(n.norm(n.conv(x)).relu()))),
    "hook on the norm": hooked("norm", lambda layer, inputs, output: output + 1),
}
NOT_FOLDED = {
    "shortcut": wired(lambda n, x: n.norm(y := n.conv(x)) + y),
    "faint shortcut": wired(lambda n, x: n.norm(y := n.conv(x)) + 1e-5 * y),
    "in place between": wired(lambda n, x: n.norm(n.conv(x).relu_())),
    "conv reused": wired(lambda n, x: n.norm(n.conv(n.conv(x)))),
    "norm reused": wired(lambda n, x: n.norm(n.conv(x)) + n.norm(x)),
    "two norms": variant(TwoNorms, wire=lambda n, x: n.norm(n.conv(x)) + n.other(n.conv(x))),
    "a norm for later": TwoNorms,
    "weight read": wired(lambda n, x: n.norm(n.conv(x)) * n.conv.weight.norm()),
    "statistics read": wired(lambda n, x: n.norm(n.conv(x)) * n.norm.running_var.mean()),
    "standardised": variant(make_conv=lambda _: StdConv2d(4, 4, 3)),
    "ignored bias": variant(make_conv=lambda _: IgnoresItsBias(4, 4, 3, bias=False)),
    "hook on the conv": hooked("conv", lambda layer, inputs, output: output * 2),
    "one image apart": wired(lambda n, x: n.norm(n.conv(x)) if len(x) > 1 else n.conv(x)),
    "branch on a value": wired(on_bright_images),
}


@pytest.fixture
def build(monkeypatch):
    def as_plugin(module):
        monkeypatch.setitem(globals(), "PLUGIN", module)
        return build_backbone(BackboneSettings(name=f"{__name__}:PLUGIN"), SHAPE)

    return as_plugin


def assert_the_copy_is_the_module(backbone):
    """Against the user's module by itself, after its weights and statistics have all moved."""
    network = Network(backbone, nn.Identity(), ([0.0], [1.0]))
    frozen = FrozenNetwork(network, torch.float32)
    for tensor in backbone.state_dict().values():
        if tensor.is_floating_point():
            tensor.mul_(torch.rand_like(tensor) + 0.5).add_(0.1 * torch.rand_like(tensor))
    images = torch.randn(3, 3, 8, 8, requires_grad=True)
    outputs = (model(images) for model in (frozen.refresh(), copy.deepcopy(backbone.module).eval()))
    found, expected = ((y, *torch.autograd.grad(y.square().sum(), images)) for y in outputs)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    return frozen


@pytest.mark.parametrize("case", [*FOLDED, *NOT_FOLDED])
def test_a_pair_is_folded_only_if_nothing_else_reads_it(build, case):
    backbone = build((FOLDED | NOT_FOLDED)[case])
    assert list(backbone.folds) == ([("module.conv", "module.norm")] if case in FOLDED else [])
    frozen = assert_the_copy_is_the_module(backbone)
    with torch.profiler.profile() as profile:
        frozen(torch.zeros(2, 3, 8, 8))
    assert any("batch_norm" in event.name for event in profile.events()) == (case in NOT_FOLDED)


def test_the_copy_follows_a_switch_to_another_norm(build, monkeypatch):
    backbone = build(TwoNorms)
    monkeypatch.setattr(TwoNorms, "is_attacked", True)
    assert_the_copy_is_the_module(backbone)


def test_a_layer_that_a_method_has_parametrised_is_no_longer_folded(build):
    backbone = build(Plain)
    nn.utils.parametrizations.weight_norm(backbone.module.conv)
    assert_the_copy_is_the_module(backbone)


def test_a_network_that_is_rewired_around_a_fold_gets_no_score(monkeypatch):
    values = TWO_TASKS | {"backbone.name": f"{__name__}:LateShortcut", "train.epochs": 1}
    trainer = fitted(values | {"defense.name": "none"})
    monkeypatch.setattr(LateShortcut, "is_open", True)
    with pytest.raises(InputError, match="in a buffer"):
        trainer.evaluate()


def test_the_check_sees_a_wrong_pair_that_fresh_statistics_hide(build, monkeypatch):
    monkeypatch.setattr(fast_paths, "foldable_pairs", lambda *_: [("module.conv", "module.norm")])
    shortcut = variant(NOT_FOLDED["shortcut"], make_norm=lambda _: nn.BatchNorm2d(4))
    assert build(Plain).folds and not build(shortcut).folds


@pytest.mark.parametrize(
    ("module", "is_channels_last"),
    [
        (Plain, True),
        (wired(lambda n, x: n.conv(x).mean((2, 3), keepdim=True).view(len(x), -1)), True),
        (wired(lambda n, x: n.norm(n.conv(x)).view(len(x), -1)), False),
        (wired(lambda n, x: x.view(len(x), -1) if n.training else x), False),
        (wired(lambda n, x: x.as_strided((len(x), 256), (256, 1))), False),
        (wired(lambda n, x: x.view(len(x), -1) if x.mean() > 0.99 else x), False),
    ],
)
def test_channels_last_is_kept_only_where_it_works(build, module, is_channels_last):
    backbone, seen = build(module), []
    assert_the_copy_is_the_module(backbone)
    backbone.module.stem.register_forward_hook(lambda *call: seen.append(call[2]))
    backbone(torch.zeros(2, 3, 8, 8))
    assert seen[0].is_contiguous(memory_format=torch.channels_last) == is_channels_last
    assert all(weight.is_contiguous() for weight in backbone.parameters())


def test_the_checks_change_no_weight_and_no_random_draw(build):
    torch.manual_seed(0)
    module, expected = Plain(SHAPE), torch.rand(3)
    torch.manual_seed(0)
    backbone = build(Plain)
    assert backbone.folds and torch.equal(torch.rand(3), expected)
    torch.testing.assert_close(backbone.module.state_dict(), module.state_dict(), rtol=0, atol=0)


@pytest.mark.usefixtures("narrow_resnet")
@pytest.mark.parametrize(
    ("name", "left"), [("resnet18", 0), ("preact_resnet18", 9), ("timm:test_efficientnet", 0)]
)
def test_built_in_and_timm_networks_are_folded(name, left):
    backbone = build_backbone(BackboneSettings(name=name), ImageShape(8, 8, 1))
    norms = sum(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules())
    assert backbone.channels_last and len(backbone.folds) == norms - left


def test_a_deployed_plugin_gives_gradients_that_attacks_can_view():
    values = TWO_TASKS | {"backbone.name": f"{__name__}:Plain", "learner.name": "gss"}
    trainer = fitted(values | {"defense.name": "none", "train.epochs": 1})
    assert trainer.network.backbone.channels_last
    state = deployment.final_state(trainer)
    model = deployment.without_data(state, start(values).settings, 0, CPU)
    images = torch.rand(2, 1, 8, 8, requires_grad=True)
    assert torch.autograd.grad(model(images).sum(), images)[0].stride() == images.stride()
