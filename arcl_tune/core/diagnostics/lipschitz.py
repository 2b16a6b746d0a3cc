"""LiDER's estimate for each layer, whether or not LiDER trained the network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from arcl_tune.core.batches import Batch
from arcl_tune.core.network import Network
from arcl_tune.core.regularisers.lider import layer_estimates


@torch.no_grad()
def mean_estimates(network: Network, batches: Sequence[Batch]) -> Tensor:
    generator = torch.Generator(batches[0].images.device).manual_seed(0)
    with network.evaluating():
        parts = [layer_estimates(network.feature_maps(b.images), generator) for b in batches]
    return torch.cat(parts).mean(dim=0)
