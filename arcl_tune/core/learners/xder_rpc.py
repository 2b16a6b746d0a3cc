"""X-DER with a regular polytope classifier (Pernici et al.) in place of future preparation."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.core.learners.xder_base import XderBase


class XderRpc(XderBase):
    """X-DER with a fixed classifier."""

    @staticmethod
    def build_head(features: int, classes: int) -> nn.Module:
        return PolytopeHead(features, classes)


class PolytopeHead(nn.Module):
    """A head whose class vectors are fixed at the vertices of a simplex."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes - 1)
        self.vertices = nn.Buffer(simplex(classes))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features) @ self.vertices


def simplex(classes: int) -> Tensor:
    """Unit columns in classes − 1 dimensions, all at the same angle to each other."""
    last = torch.full((classes - 1, 1), (1 - math.sqrt(classes)) / (classes - 1))
    columns = torch.cat([torch.eye(classes - 1), last], dim=1)
    return functional.normalize(columns - columns.mean(dim=1, keepdim=True), dim=0)
