"""The comparison of bfloat16 with float32 that `train.precision: auto` rests on."""

import pkgutil

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from arcl_tune.config.backbones import BACKBONES, BackboneSettings
from arcl_tune.config.precision import PrecisionCheck, PrecisionEvidence
from arcl_tune.core import backbones, hardware, precision_check
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.network import Network
from tests.core.helpers import CPU

PIXELS = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)


class Clock:
    """A clock that only the networks below advance, by what a pass costs in its precision."""

    def __init__(self):
        self.now, self.costs, self.largest_batch, self.load = 0.0, (0.02, 0.01), 0, iter(())

    def charge(self, maps):
        if not maps.is_meta:
            self.now += self.costs[maps.dtype == torch.bfloat16] * len(maps) / len(PIXELS)
            self.now += next(self.load, 0) if maps.dtype == torch.bfloat16 else 0
            self.largest_batch = max(self.largest_batch, len(maps))


class Sound(nn.Module):
    clock = Clock()

    def __init__(self, shape):
        super().__init__()
        self.conv, self.norm, self.last = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3)

    def forward(self, images):
        maps = self.conv(images)
        self.clock.charge(maps)
        return self.last(self.between(self.norm(maps).relu())).flatten(1)

    def between(self, maps):
        return maps


class Cancels(Sound):
    def between(self, maps):
        return (maps + 1000) - 1000


class Raises(Sound):
    def between(self, maps):
        return torch.fft.fft2(maps).real


class RaisesInTraining(Sound):
    def between(self, maps):
        if self.training and maps.dtype == torch.bfloat16:
            raise NotImplementedError("no such kernel")
        return maps


class Overflows(Sound):
    def between(self, maps):
        return maps / ((maps + 1e-4) - maps)


class WrongInputGradient(Sound):
    def between(self, maps):
        return 2 * maps.detach() - maps if maps.dtype == torch.bfloat16 else maps


class WrongWeightGradient(Sound):
    def between(self, maps):
        if maps.dtype == torch.bfloat16:
            return maps + 10 * (self.last.weight - self.last.weight.detach()).sum()
        return maps


class OutOfMemory(Sound):
    def between(self, maps):
        if maps.dtype == torch.bfloat16:
            raise torch.OutOfMemoryError
        return maps


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(Sound, "clock", clock := Clock())
    monkeypatch.setattr(precision_check, "_clock", lambda device: clock.now)
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: True)
    return clock


def check(network=Sound, pixels=PIXELS, earlier=()):
    settings = BackboneSettings(name=f"{__name__}:{network.__name__}")
    return precision_check.check_precision(settings, pixels, 10, CPU, earlier)


def evidence(*checks):
    return PrecisionEvidence(multiply_adds=10**9, checks=checks)


@pytest.mark.parametrize(("cost", "choice"), [(0.1, "bfloat16"), (0.18, "float32")])
def test_bfloat16_is_taken_only_where_it_is_clearly_faster(clock, cost, choice):
    clock.costs, state = (0.2, cost), torch.get_rng_state()
    found = check()
    assert found.seconds == pytest.approx({"float32": 11 * 0.2, "bfloat16": 11 * cost})
    assert evidence(found).choice == choice and f"{0.2 / cost:.2f} times" in evidence(found).summary
    assert 0 < found.errors["features"] < 0.02 and torch.equal(state, torch.get_rng_state())


def test_a_burst_of_load_does_not_count(clock):
    clock.load = iter([5] * 4)  # on the check of agreement, and on the first round
    assert evidence(check()).speed_ups.popitem()[1] == pytest.approx(2)


def test_two_slow_rounds_do_not_decide_against_a_modest_gain(clock):
    clock.costs, clock.load = (0.14, 0.1), iter([0.035] * 6)  # the first two are not timed
    assert evidence(check()).speed_ups.popitem()[1] == pytest.approx(1.4)


@pytest.mark.parametrize(
    ("network", "fault"),
    [
        (Cancels, "gives features that differ"),
        (Overflows, "gives features that are not finite"),
        (WrongInputGradient, "gives input gradients that differ"),
        (WrongWeightGradient, "gives weight gradients that differ"),
        (Raises, "could not be checked ("),
        (RaisesInTraining, "could not be checked (NotImplementedError: no such kernel)"),
    ],
)
def test_one_network_that_disagrees_keeps_a_study_in_float32(network, fault):
    found = PrecisionCheck.model_validate_json(check(network).model_dump_json())
    together = evidence(check(), found)
    assert together.choice == "float32" and fault in together.summary


def test_a_kernel_that_is_a_little_wrong_is_found():
    class Skewed(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            is_hit = func is torch.ops.aten.convolution_backward.default and args[-1][1]
            if is_hit and args[0].dtype == torch.bfloat16:
                result[1].mul_(0.75)
            return result

    with Skewed():
        assert check().fault == "gives gradients of a convolution that differ from float32's by 25%"


def test_every_kind_of_device_must_have_bfloat16_and_gain(clock, monkeypatch):
    fast, clock.costs = check(), (0.1, 0.1)
    monkeypatch.setattr(hardware, "describe", lambda device: "cpu (old)")
    assert evidence(fast, check()).choice == "float32"
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: False)
    assert "on cpu (old), bfloat16 is not supported natively" in evidence(fast, check()).summary


def test_a_lack_of_memory_decides_nothing():
    with pytest.raises(torch.OutOfMemoryError):
        check(OutOfMemory)


def test_a_large_batch_is_timed_in_part(clock, monkeypatch):
    monkeypatch.setattr(precision_check, "_CPU_BYTES", 30_000)
    assert check().seconds["float32"] == pytest.approx(11 * 0.02)
    assert 2 < clock.largest_batch < len(PIXELS)


def test_an_earlier_timing_holds_for_the_same_workload_alone(clock, monkeypatch):
    earlier, clock.costs = [check()], (0.1, 0.1)
    assert check(earlier=earlier).seconds == earlier[0].seconds
    assert evidence(check(pixels=PIXELS[:6], earlier=earlier)).choice == "float32"
    monkeypatch.setattr(Sound, "between", Cancels.between)  # an edit that keeps its size
    assert check(earlier=earlier).fault


@pytest.mark.parametrize("name", BACKBONES)
def test_the_listed_size_of_a_backbone_is_its_counted_size(name):
    shape, facts = ImageShape(32, 32, 3), BACKBONES[name]
    build = pkgutil.resolve_name(f"{backbones.__name__}.{facts.implementation}")
    with torch.device("meta"):
        network = Network(build(shape), nn.Identity(), ([0.0], [1.0]))
        counted = precision_check.multiply_adds(network, shape)
    assert facts.multiply_adds_per_pixel == round(counted / 32**2)
