"""Check whether folded BatchNorm and the channels-last layout leave a backbone's results alone."""

import copy
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from arcl_tune.core.backbones.base import Backbone
from arcl_tune.core.backbones.folding import Pair, foldable_pairs, folds_in

_IMAGES = 2
_TOLERANCES = (1e-3, 5e-2)  # of features, and of gradients, which jump where rounding tips a ReLU
_TOLERANCE_IN_FLOAT64 = 1e-5


class FastPaths(NamedTuple):
    """The values for a backbone's attributes of these names."""

    folds: Sequence[Pair]
    channels_last: bool


def checked_fast_paths(backbone: Backbone, image: Sequence[int]) -> FastPaths:
    """The paths that give a new backbone the same features and input gradients.

    It is on the CPU, and takes C × H × W images. Neither it nor torch's random state changes.
    """
    folds, channels_last = backbone.folds, backbone.channels_last
    kind = _BatchNorm if channels_last else nn.Conv2d
    if not any(isinstance(layer, kind) for layer in backbone.modules()):
        return FastPaths(folds, channels_last)
    # A user's code can raise nearly anything. What it does wrong in any case, the probe reports.
    with torch.random.fork_rng(devices=[]), suppress(Exception):
        torch.default_generator.manual_seed(0)
        pairs, images = foldable_pairs(backbone, image), torch.randn(_IMAGES, *image)
        twin = with_drawn_statistics(backbone, images).requires_grad_(False)
        expected = _features_and_gradient(twin, images)
        with suppress(Exception):
            if pairs and _agrees(_folded(twin, pairs), images, expected):
                folds = pairs
        if not channels_last:
            twin.channels_last = True
            agrees = _agrees(twin.lay_out_weights(), images, expected)
            _features_and_gradient(twin.train(), images)  # a `view` may fail only in training
            channels_last = agrees
    return FastPaths(folds, channels_last)


@torch.no_grad()
def has_outgrown_its_folds(backbone: Backbone, images: Tensor) -> bool:
    """Whether folding now changes the features even in float64, where rounding explains nothing."""
    twin, images = copy.deepcopy(backbone).double(), images.double()
    with suppress(RuntimeError):  # a user's code may insist on float32
        found = _folded(twin, backbone.folds)(images)[0]
        return relative_error(found, twin(images)[0]) > _TOLERANCE_IN_FLOAT64
    return False


def with_drawn_statistics(backbone: Backbone, images: Tensor) -> Backbone:
    """A copy in eval mode, without the weights of zero and the fresh BatchNorm that hide faults."""
    twin = copy.deepcopy(backbone).eval()
    draw_zero_weights(twin)
    norms = [m for m in twin.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    with torch.no_grad(), ExitStack() as hooks:
        for norm in norms:
            hooks.enter_context(norm.register_forward_pre_hook(_draw_statistics))
        twin(images)
    return twin


def draw_zero_weights(module: nn.Module) -> None:
    """Give random values to the trained weights that are all zero, and so hide other layers."""
    for weight in module.parameters():
        if weight.requires_grad and not weight.count_nonzero():
            nn.init.normal_(weight, std=0.1)


def _draw_statistics(norm: Any, inputs: tuple[Tensor, ...]) -> None:
    """Give each channel of a fresh BatchNorm its own statistics, on the scale of the input."""
    if not norm.running_mean.any():
        size = inputs[0].square().mean().sqrt()
        norm.running_mean.normal_(std=0.2).mul_(size)
        norm.running_var.uniform_(0.5, 2).mul_(size**2)


def relative_error(found: Tensor, expected: Tensor) -> float:
    """The length of the difference, as a share of the expected tensor's length."""
    difference, length = (float(t.detach().double().norm()) for t in (found - expected, expected))
    return difference / max(length, sys.float_info.min)


def mixture_of(features: Tensor) -> Tensor:
    """A fixed, irregular mixture of the features, whose plain sum may be constant."""
    weights = torch.arange(features.numel(), device=features.device).square().remainder(1009).sin()
    return (features * weights.view(features.shape)).sum()


def _folded(backbone: Backbone, pairs: Sequence[Pair]) -> Backbone:
    twin = copy.deepcopy(backbone)
    for fold in folds_in(backbone, twin, pairs):
        fold.refresh()
    return twin.requires_grad_(False)


def _agrees(backbone: Backbone, images: Tensor, expected: tuple[Tensor, Tensor]) -> bool:
    errors = map(relative_error, _features_and_gradient(backbone, images), expected)
    return all(error <= most for error, most in zip(errors, _TOLERANCES, strict=True))


@torch.enable_grad()
def _features_and_gradient(backbone: Backbone, images: Tensor) -> tuple[Tensor, Tensor]:
    images = images.clone().requires_grad_()
    features = backbone(images)[0]
    return features, torch.autograd.grad(mixture_of(features), images)[0]
