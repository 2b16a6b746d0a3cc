"""Models on which PGD's verdict would mean nothing, and models that only look so."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from arcl_tune.config.backbones import BACKBONES
from arcl_tune.core import probe
from arcl_tune.errors import InputError
from tests.core.helpers import TINY, evaluation_steps, same_run, start, trained


class Plain(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.linear = nn.Linear(64, 32)

    def forward(self, images):
        return self.linear(self.first(images.flatten(1)))

    def first(self, x):
        return x


class Rounds(Plain):
    def first(self, x):
        return torch.round(x * 64) / 64


class Thresholds(Plain):
    def first(self, x):
        return (x > 0).float()


class WithoutGrad(Plain):
    @torch.no_grad()
    def first(self, x):
        return x + 1


class RootOfZero(Plain):
    def first(self, x):
        return x + (x - x).sqrt()


class AlwaysDrops(Plain):
    def first(self, x):
        return functional.dropout(x, 0.5)


class RarelyDrops(Plain):
    def first(self, x):
        return x * 2 if torch.rand(()) < 0.1 else x


class PythonsNoise(Plain):
    def first(self, x):
        return x + random.random()


class ZeroBranch(Plain):
    rate = 0.0

    def __init__(self, shape):
        super().__init__(shape)
        self.gain = nn.Parameter(torch.zeros(64))

    def first(self, x):
        return x + self.gain * functional.dropout(x, self.rate)


class DropsBehindZeros(ZeroBranch):
    rate = 0.5


class BatchStatistics(Plain):
    def first(self, x):
        return x - x.mean(dim=0)


class AllZero(Plain):
    def __init__(self, shape):
        super().__init__(shape)
        nn.init.zeros_(self.linear.weight)


class MostlyDead(Plain):
    """Alive only where a pixel that is dark in most digits is bright."""

    def first(self, x):
        return x * (x[:, 23:24] > 0)


class Drops(Plain):
    def first(self, x):
        return functional.dropout(x, 0.5, self.training)


class UnorderedSums(Plain):
    def first(self, x):
        return x * (1 + 1e-6 * torch.randn_like(x))


class StraightThrough(Plain):
    def first(self, x):
        return x + (x.round() - x).detach()


class ConstantSum(Plain):
    def forward(self, images):
        return super().forward(images).softmax(dim=1)


class Frozen(Plain):
    def __init__(self, shape):
        super().__init__(shape)
        self.requires_grad_(False)


def on(backbone):
    return TINY | {"backbone.name": f"{__name__}:{backbone.__name__}"}


@pytest.mark.parametrize(
    ("backbone", "cause"),
    [
        (Rounds, "has an input gradient of zero"),
        (Thresholds, "passes no gradient"),
        (WithoutGrad, "passes no gradient"),
        (RootOfZero, "has an input gradient that is not finite"),
        (AlwaysDrops, "is random in eval mode"),
        (RarelyDrops, "is random in eval mode"),
        (PythonsNoise, "is random in eval mode"),
        (DropsBehindZeros, "is random in eval mode"),
        (BatchStatistics, "scores an image differently in another batch"),
    ],
)
def test_a_backbone_that_pgd_cannot_measure_is_refused_before_training(backbone, cause):
    with pytest.raises(InputError, match=f"backbone .*:{backbone.__name__} {cause}"):
        start(on(backbone) | {"defense.name": "none"})


@pytest.mark.parametrize(
    "backbone",
    [ZeroBranch, AllZero, MostlyDead, Drops, UnorderedSums, StraightThrough, ConstantSum, Frozen],
)
@evaluation_steps(2)
def test_a_sound_backbone_is_taken_and_its_run_is_as_without_the_probe(backbone, monkeypatch):
    values = on(backbone) | {"data.tasks": 2, "train.epochs": 1, "threat.train_steps": 1}
    state = torch.get_rng_state()
    probed = trained(values)
    assert torch.equal(torch.get_rng_state(), state)
    monkeypatch.setattr(probe, "check_backbone", lambda *arguments: None)
    assert same_run(probed, trained(values))


@pytest.mark.parametrize("name", BACKBONES)
def test_the_probe_leaves_a_built_in_backbone_as_it_was(name, monkeypatch):
    values = TINY | {"backbone.name": name, "ssgd.enabled": True}
    probed = start(values).network
    monkeypatch.setattr(probe, "check_backbone", lambda *arguments: None)
    plain = start(values).network.state_dict()
    assert all(torch.equal(tensor, plain[key]) for key, tensor in probed.state_dict().items())
    assert all(layer.training for layer in probed.modules())
