"""What every backbone offers."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional


class ImageShape(NamedTuple):
    height: int
    width: int
    channels: int


class Backbone(nn.Module):
    feature_count: int

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The N × feature_count features, and the maps that LiDER compares, before activation."""
        raise NotImplementedError

    @property
    def layers(self) -> nn.Module:
        """The module whose names a file of weights uses."""
        return self

    def dropout_sites(self) -> list[nn.Module]:
        """The layers that stable SGD follows with dropout."""
        return []

    def foldable_pairs(self) -> Iterator[tuple[str, str]]:
        """The names of each convolution and the BatchNorm that alone reads its output."""
        for (first, conv), (second, norm) in pairwise(self.named_modules()):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                yield first, second


class BatchNorm(nn.BatchNorm2d):
    def forward(self, maps: Tensor) -> Tensor:
        if maps.numel() == self.num_features:  # one 1 × 1 map has no batch variance
            return functional.batch_norm(
                maps, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(maps)


def as_rgb(images: Tensor) -> Tensor:
    """ImageNet's networks, and so their weights, take three channels."""
    return images.expand(-1, 3, -1, -1)
