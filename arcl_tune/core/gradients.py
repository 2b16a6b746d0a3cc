"""Gradients of the cross-entropy in the trained weights, in eval mode."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.func import functional_call, grad_and_value, vmap
from torch.nn import functional

from arcl_tune.core.batches import Batch
from arcl_tune.core.layer_gradients import Block, Blocks, ByWeight, by_layer
from arcl_tune.core.network import Network

NUMBERS_AT_ONCE = 2**27  # half a gigabyte

Parts = Iterable[tuple[Tensor, Blocks]]
"""The losses and the gradients of a batch, a few examples at a time. They can be read once."""


def trained_weights(network: Network) -> dict[str, Tensor]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def batch_gradient(network: Network, batch: Batch) -> ByWeight:
    with network.evaluating():
        loss = functional.cross_entropy(network(batch.images), batch.labels)
    weights = list(trained_weights(network).values())
    parts = torch.autograd.grad(loss, weights, materialize_grads=True)
    return dict(zip(weights, parts, strict=True))


def example_gradients(network: Network, batch: Batch) -> Parts:
    """Each example's loss and the blocks of its gradient, for a part of the batch at a time."""
    return comparable_gradients(network, [batch])[0]


def comparable_gradients(network: Network, batches: list[Batch]) -> list[Parts]:
    """The `example_gradients` of each batch, all cut into the same blocks."""
    weights, found = list(trained_weights(network).values()), list[Parts]()
    for batch in batches:
        with network.evaluating():
            whole = by_layer(network, weights, batch)
        if not whole:  # which may hold for one size alone, as after `x.squeeze()`
            return [_by_vmap(network, batch) for batch in batches]
        found.append([whole])
    return found


def _by_vmap(network: Network, batch: Batch) -> Parts:
    """The way for any other network. It is several times as slow."""
    trained = trained_weights(network)
    weights = {name: weight.detach() for name, weight in trained.items()}

    def loss(weights: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
        logits = functional_call(network, weights, image[None])
        return functional.cross_entropy(logits, label[None])

    size = max(1, NUMBERS_AT_ONCE // sum(weight.numel() for weight in weights.values()))
    for part in batch.split(size):
        with network.evaluating(), network.backbone.under_vmap():
            each = vmap(grad_and_value(loss), (None, 0, 0))
            gradients, losses = each(weights, part.images, part.labels)
        yield losses, [Block(trained[name], gradients[name].contiguous()) for name in trained]
