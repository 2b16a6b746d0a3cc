"""Backbones: normalised images in, pooled features and LiDER's feature maps out."""

from collections.abc import Callable

from arcl_tune.core.backbones.base import Backbone, ImageShape
from arcl_tune.core.backbones.resnet import ResNet18
from arcl_tune.core.backbones.small_cnn import SmallCnn

BACKBONES: dict[str, Callable[[ImageShape], Backbone]] = {
    "small_cnn": SmallCnn,
    "resnet18": ResNet18,
}
