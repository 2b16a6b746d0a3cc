"""A plug-in backbone that a CPU can train on CIFAR images: ResNet-10 at an eighth of the width."""

from torch import nn

from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.backbones.resnet18 import BasicBlock


def resnet10(shape: ImageShape) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(shape.channels, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        *(BasicBlock(*widths) for widths in ((8, 8), (8, 16), (16, 32), (32, 64))),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
