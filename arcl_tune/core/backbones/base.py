"""What every backbone offers, and the layer that attacks can fold."""

from typing import NamedTuple

import torch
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


class ConvNorm(nn.Module):
    """A convolution and its BatchNorm, which in eval mode equal a single convolution."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        maps, norm = self.conv(maps), self.norm
        if maps.numel() == norm.num_features:  # one 1 × 1 map has no batch variance
            return functional.batch_norm(
                maps, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
            )
        return norm(maps)

    def fold_into(self, target: nn.Conv2d) -> None:
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        assert target.bias is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        target.weight.copy_(self.conv.weight * scale[:, None, None, None])
        target.bias.copy_(norm.bias - norm.running_mean * scale)
