"""Building a backbone from its settings. `config.backbones.BACKBONES` lists the built-in ones."""

import pkgutil
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.backbones import BACKBONES, BackboneSettings, backbone_facts, is_timm
from arcl_tune.core.backbones import pretrained
from arcl_tune.core.backbones.base import Backbone, ImageShape
from arcl_tune.core.backbones.fast_paths import FastPaths, checked_fast_paths
from arcl_tune.core.backbones.plugin import PluginBackbone
from arcl_tune.errors import InputError

_ANY_SIZE = (4, 4)  # a built-in backbone with BatchNorm is wired alike for images of every size
_CHECKED: dict[tuple[str, str, tuple[int, int]], FastPaths] = {}


def build_backbone(settings: BackboneSettings, shape: ImageShape, dropout: float = 0) -> Backbone:
    """Build the backbone, load any pretrained weights, and add stable SGD's dropout."""
    if not (facts := backbone_facts(settings.name)):
        backbone: Backbone = PluginBackbone(settings.name, shape)
    else:
        build = pkgutil.resolve_name(f"{__name__}.{facts.implementation}")
        if is_timm(settings.name):
            backbone = build(settings, shape)
        else:
            backbone = build(shape).to(memory_format=torch.channels_last)
    channels = len(backbone.statistics[0]) if backbone.statistics else shape.channels
    if settings.weights != "none":
        pretrained.load_into(backbone, backbone.read_weights(settings), settings, channels)
    if settings.raw_pixels or backbone.takes_raw_pixels:
        if backbone.statistics_from_file:
            raise InputError(
                f"backbone.weights: {settings.weights} holds a normalisation of the input, but "
                "raw_pixels is set; unset it, or save the file without the normalisation"
            )
        backbone.statistics = [0.0] * channels, [1.0] * channels
    backbone.folds, backbone.channels_last = _fast_paths(settings, backbone, channels, shape)
    if dropout:
        for layer in backbone.dropout_sites():
            layer.register_forward_hook(partial(_drop_out, dropout))
    return backbone


def _fast_paths(
    settings: BackboneSettings, backbone: Backbone, channels: int, shape: ImageShape
) -> FastPaths:
    """Check a backbone once in a process, but a plug-in each time, since its code may be edited."""
    size = _ANY_SIZE if settings.name in BACKBONES else shape[:2]
    checked = _CHECKED if backbone_facts(settings.name) else {}
    if (key := (settings.name, settings.resize, size)) not in checked:
        checked[key] = checked_fast_paths(backbone, (channels, *size))
    return checked[key]


def _drop_out(rate: float, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return functional.dropout(output, rate, layer.training)
