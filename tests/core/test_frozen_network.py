"""The frozen copy stands for the network, whatever a backbone changes as it trains."""

import pytest
import timm
import torch
from torch import nn

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.core import probe
from arcl_tune.core.backbones import build_backbone
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.backbones.plugin import PluginBackbone
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.errors import InputError
from tests.core.helpers import TWO_TASKS, fitted

SHAPE = ImageShape(8, 8, 1)
IMAGES = torch.rand(8, 1, 8, 8, generator=torch.Generator().manual_seed(0))


class Centres(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.linear = nn.Linear(64, 16)
        self.register_buffer("centre", torch.zeros(16))

    def forward(self, images):
        features = self.linear(images.flatten(1))
        if self.training:
            self.move(features.detach().mean(dim=0))
        return features - self.centre

    def move(self, mean):
        self.centre = 0.5 * self.centre + 0.5 * mean


class InPlace(Centres):
    def move(self, mean):
        self.centre.lerp_(mean, 0.5)


class PlainTensor(Centres):
    def __init__(self, shape):
        super().__init__(shape)
        del self.centre
        self.centre = torch.zeros(16)


class PlainNumber(PlainTensor):
    def __init__(self, shape):
        super().__init__(shape)
        self.centre = 0.0

    def move(self, mean):
        self.centre += 0.1


def caching_attention(shape):
    attention = timm.models.tiny_vit.Attention(4, 4, num_heads=1, resolution=(4, 4))
    return nn.Sequential(nn.Flatten(), nn.Unflatten(1, (16, 4)), attention, nn.Flatten())


def with_its_copy(backbone):
    if not isinstance(backbone, nn.Module):
        backbone = PluginBackbone(f"{__name__}:{backbone.__name__}", SHAPE)
    network = Network(backbone, nn.Linear(backbone.feature_count, 3), ([0.3], [0.4]))
    return network, FrozenNetwork(network, torch.float32)


@pytest.mark.parametrize("backbone", [Centres, InPlace, caching_attention])
@torch.no_grad()
def test_the_copy_follows_training(backbone):
    network, frozen = with_its_copy(backbone)
    for _ in range(2):
        for weight in network.parameters():
            weight.normal_(std=0.5)
        network(IMAGES)
        with network.evaluating():
            assert torch.equal(frozen.refresh()(IMAGES), network(IMAGES))
            probe.check_frozen_copy("mine", network, frozen, IMAGES)


@pytest.mark.parametrize("backbone", [PlainTensor, PlainNumber])
def test_a_change_that_no_checkpoint_holds_is_refused(backbone):
    network, frozen = with_its_copy(backbone)
    network(IMAGES)
    with network.evaluating(), pytest.raises(InputError, match="its state dict does not show"):
        probe.check_frozen_copy("mine", network, frozen.refresh(), IMAGES)


@pytest.mark.parametrize(
    ("backbone", "capture", "cause"),
    [("PlainNumber", False, "does not show"), ("Centres", True, "assigns a new tensor")],
)
def test_a_run_makes_these_checks(backbone, capture, cause):
    with pytest.raises(InputError, match=cause):
        fitted(TWO_TASKS | {"backbone.name": f"{__name__}:{backbone}", "train.capture": capture})


def test_capture_needs_buffers_that_change_in_place():
    network, frozen = with_its_copy(InPlace)
    network(IMAGES)
    probe.check_capturable(frozen)
    network, frozen = with_its_copy(Centres)
    network(IMAGES)
    with pytest.raises(InputError, match=r"new tensor to Centres\.centre"):
        probe.check_capturable(frozen)


@pytest.mark.usefixtures("narrow_resnet")
@torch.no_grad()
def test_the_rounding_of_folded_batch_norm_is_no_change():
    network, frozen = with_its_copy(build_backbone(BackboneSettings(name="resnet18"), SHAPE))
    stem = next(m for m in network.modules() if isinstance(m, nn.BatchNorm2d))
    stem.running_mean.fill_(1e8)
    stem.bias.copy_(stem.running_mean * torch.rsqrt(stem.running_var + stem.eps))
    with network.evaluating():
        assert probe._differ(network(IMAGES), frozen.refresh()(IMAGES))
        probe.check_frozen_copy("resnet18", network, frozen, IMAGES)
