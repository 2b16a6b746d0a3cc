"""Building a backbone from its settings. `config.backbones.BACKBONES` lists the built-in ones."""

import pkgutil
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.backbones import BACKBONES, BackboneSettings
from arcl_tune.core.backbones import pretrained
from arcl_tune.core.backbones.base import Backbone, ImageShape
from arcl_tune.core.backbones.plugin import PluginBackbone


def build_backbone(settings: BackboneSettings, shape: ImageShape, dropout: float = 0) -> Backbone:
    """Build the backbone, load any pretrained weights, and add stable SGD's dropout."""
    if settings.name in BACKBONES:
        build = pkgutil.resolve_name(f"{__name__}.{BACKBONES[settings.name].implementation}")
        backbone = build(shape).to(memory_format=torch.channels_last)
    else:
        backbone = PluginBackbone(settings.name, shape)
    if settings.weights != "none":
        pretrained.load_into(backbone.layers, settings)
    if dropout:
        for layer in backbone.dropout_sites():
            layer.register_forward_hook(partial(_drop_out, dropout))
    return backbone


def _drop_out(rate: float, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return functional.dropout(output, rate, layer.training)
