"""ResNet-18 as used on CIFAR: a 3 × 3 stem and no max-pool."""

from itertools import pairwise

from torch import Tensor, nn

from arcl_tune.core.backbones.base import Backbone, ConvNorm, ImageShape


class BasicBlock(nn.Module):
    """Returns the residual sum before its ReLU, which is where LiDER looks."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3)
        keeps_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if keeps_shape else ConvNorm(inputs, outputs, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        return self.second(self.first(maps).relu_()).add_(self.shortcut(maps))


class ResNet18(Backbone):
    feature_count = 512

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.stem = ConvNorm(shape.channels, 64, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(
                BasicBlock(inputs, outputs, stride=outputs // inputs),
                nn.ReLU(inplace=True),
                BasicBlock(outputs, outputs),
            )
            for inputs, outputs in pairwise((64, 64, 128, 256, 512))
        )

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1].relu()))
        return maps[-1].relu().mean(dim=(2, 3)), maps
