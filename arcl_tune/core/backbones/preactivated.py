"""The residual networks of robustness papers, whose blocks start with BatchNorm and ReLU.

Their layers have the names that RobustBench's checkpoints use.
"""

from collections import OrderedDict

from torch import Tensor, nn

from arcl_tune.core.backbones.base import Backbone, BatchNorm, ImageShape


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class Block(nn.Module):
    """A pre-activation block. Where it changes the width, a projection reads the activated maps."""

    def __init__(self, inputs: int, outputs: int, stride: int, projection: str) -> None:
        super().__init__()
        self.bn1, self.conv1 = BatchNorm(inputs), _conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = BatchNorm(outputs), _conv(outputs, outputs, 3)
        self._projection = projection if inputs != outputs else None
        if self._projection:
            name, is_nested, _ = projection.partition(".0")
            conv = _conv(inputs, outputs, 1, stride)
            self.add_module(name, nn.Sequential(conv) if is_nested else conv)

    def forward(self, maps: Tensor) -> Tensor:
        active = self.bn1(maps).relu_()
        shortcut = self.get_submodule(self._projection)(active) if self._projection else maps
        return self.conv2(self.bn2(self.conv1(active)).relu_()) + shortcut


def _stage(inputs: int, outputs: int, stride: int, depth: int, projection: str) -> nn.Sequential:
    rest = (Block(outputs, outputs, 1, projection) for _ in range(depth - 1))
    return nn.Sequential(Block(inputs, outputs, stride, projection), *rest)


class _PreActivated(Backbone):
    """A stem, stages of blocks and a last BatchNorm, which are its children in that order."""

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        stem, *stages, norm = self.children()
        maps = [stem(images)]
        for stage in stages:
            maps.append(stage(maps[-1]))
        return norm(maps[-1]).relu_().mean(dim=(2, 3)), maps

    def dropout_sites(self) -> list[nn.Module]:
        blocks = [layer for layer in self.modules() if isinstance(layer, Block)]
        return [layer for block in blocks for layer in (block.bn2, block.conv2)]


class PreActResNet18(_PreActivated):
    """PreActResNet-18 as Rice et al. have it, with a BatchNorm before the pooling."""

    feature_count = 512

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.conv1 = _conv(shape.channels, 64, 3)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            _stage(*sizes, depth=2, projection="shortcut.0")
            for sizes in ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2))
        )
        self.bn = BatchNorm(512)


class WideResNet(_PreActivated):
    """WRN-28-10 as TRADES's code has it, with that code's initialisation and without dropout."""

    feature_count = 640
    unused_layers = ("sub_block1",)  # TRADES's code builds and saves it, and never calls it

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.conv1 = _conv(shape.channels, 16, 3)
        self.block1, self.block2, self.block3 = (
            nn.Sequential(OrderedDict(layer=_stage(*sizes, depth=4, projection="convShortcut")))
            for sizes in ((16, 160, 1), (160, 320, 2), (320, 640, 2))
        )
        self.bn1 = BatchNorm(640)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
