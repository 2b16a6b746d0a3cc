"""The backbone of the quick preset, which is small enough to train on a CPU."""

from math import ceil

from torch import Tensor, nn

from arcl_tune.core.backbones.base import Backbone, ImageShape


class SmallCnn(Backbone):
    """Two convolutions and a hidden layer, without BatchNorm."""

    feature_count = 64

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.first = nn.Conv2d(shape.channels, 16, 3, padding=1)
        self.second = nn.Conv2d(16, 32, 3, stride=2, padding=1)
        positions = ceil(shape.height / 2) * ceil(shape.width / 2)
        self.hidden = nn.Linear(32 * positions, self.feature_count)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        first = self.first(images)
        second = self.second(first.relu())
        flat = second.relu().permute(0, 2, 3, 1).flatten(1)  # no copy in channels-last
        return self.hidden(flat).relu(), [first, second]

    def dropout_sites(self) -> list[nn.Module]:
        return [self.first, self.second]
