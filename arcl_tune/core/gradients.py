"""Gradients of single examples' cross-entropy, in eval mode, as flat vectors."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.func import functional_call, grad_and_value, vmap
from torch.nn import functional

from arcl_tune.core.batches import Batch
from arcl_tune.core.network import Network

NUMBERS_AT_ONCE = 2**27  # half a gigabyte


def trained_weights(network: Network) -> dict[str, Tensor]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def example_gradients(network: Network, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
    """Gradients (examples × weights) and losses, for a part of the batch at a time."""
    weights = {name: weight.detach() for name, weight in trained_weights(network).items()}

    def loss(weights: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
        logits = functional_call(network, weights, image[None])
        return functional.cross_entropy(logits, label[None])

    size = max(1, NUMBERS_AT_ONCE // sum(weight.numel() for weight in weights.values()))
    for images, labels in zip(batch.images.split(size), batch.labels.split(size), strict=True):
        with network.evaluating(), network.backbone.under_vmap():
            parts, losses = vmap(grad_and_value(loss), (None, 0, 0))(weights, images, labels)
        yield torch.cat([part.flatten(1) for part in parts.values()], dim=1), losses


def batch_gradient(network: Network, batch: Batch) -> Tensor:
    with network.evaluating():
        loss = functional.cross_entropy(network(batch.images), batch.labels)
    weights = list(trained_weights(network).values())
    parts = torch.autograd.grad(loss, weights, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])
