"""The backbones, and the function that builds one from the `backbone` settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.protocol import BackboneSettings
from arcl_tune.core.backbones import pretrained
from arcl_tune.core.backbones.base import Backbone, ImageShape
from arcl_tune.core.backbones.imagenet import EfficientNetB2, ResNet50
from arcl_tune.core.backbones.plugin import PluginBackbone
from arcl_tune.core.backbones.resnet18 import ResNet18
from arcl_tune.core.backbones.small_cnn import SmallCnn

BACKBONES: dict[str, Callable[[ImageShape], Backbone]] = {
    "small_cnn": SmallCnn,
    "resnet18": ResNet18,
    "resnet50": ResNet50,
    "efficientnet_b2": EfficientNetB2,
}


def build_backbone(settings: BackboneSettings, shape: ImageShape, dropout: float = 0) -> Backbone:
    """Build the backbone, load any pretrained weights, and add stable SGD's dropout."""
    if settings.name in BACKBONES:
        backbone = BACKBONES[settings.name](shape).to(memory_format=torch.channels_last)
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
