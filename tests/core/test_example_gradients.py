"""Per-example gradients, against one backward pass for each example."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from arcl_tune.core import gradients, layer_gradients
from arcl_tune.core.backbones.base import Backbone
from arcl_tune.core.backbones.resnet18 import BasicBlock
from arcl_tune.core.batches import Batch
from arcl_tune.core.gradients import example_gradients, trained_weights
from arcl_tune.core.network import Network


class Layers(Backbone):
    def __init__(self, *layers):
        super().__init__()
        self.stack = nn.Sequential(*layers)

    def forward(self, images):
        return self.stack(images).mean(dim=(2, 3)), []


class Scaled(nn.Conv2d):
    """A convolution whose weight has a second use."""

    def forward(self, maps):
        return super().forward(maps) / self.weight.norm()


class OnTokens(nn.Linear):
    def forward(self, maps):
        return super().forward(maps.movedim(1, -1)).movedim(-1, 1)


def stem(**options):
    return nn.Conv2d(3, 4, 3, **options)


def without_gradient(layer, name):
    layer.get_parameter(name).requires_grad_(False)
    return layer


BY_LAYER = {
    "residual": lambda: [stem(), nn.BatchNorm2d(4), BasicBlock(4, 8), nn.Conv2d(8, 4, 1)],
    "grouped": lambda: [nn.Conv2d(3, 6, 3, groups=3), nn.ReLU(True), nn.Conv2d(6, 4, 3, groups=2)],
    "uneven": lambda: [nn.Conv2d(3, 4, (2, 3), stride=(2, 3), padding=(0, 2), dilation=(3, 2))],
    "reflected": lambda: [stem(padding=2, padding_mode="reflect")],
    "partly frozen": lambda: [
        without_gradient(stem(), "weight"),
        without_gradient(nn.BatchNorm2d(4), "bias"),
    ],
}
BY_VMAP = {
    "called twice": lambda: [stem(), *[nn.Conv2d(4, 4, 1)] * 2],
    "used twice": lambda: [Scaled(3, 4, 3)],
    "on tokens": lambda: [stem(), OnTokens(4, 4)],
    "another norm": lambda: [stem(), nn.GroupNorm(2, 4)],
    "padded by name": lambda: [stem(padding="same")],
}


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("name", BY_LAYER | BY_VMAP)
def test_the_blocks_stand_for_each_examples_own_gradient(name, is_cut, monkeypatch, device):
    if is_cut:
        monkeypatch.setattr(layer_gradients, "_NUMBERS_IN_A_BLOCK", 9)
        monkeypatch.setattr(gradients, "NUMBERS_AT_ONCE", 400)
    if name in BY_LAYER:
        monkeypatch.delattr(gradients, "vmap")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        backbone = Layers(*(BY_LAYER | BY_VMAP)[name]())
        network = Network(backbone, nn.Linear(4, 5), ([0.5] * 3, [0.2] * 3))
        images, factors = torch.rand(5, 3, 9, 11).to(device), torch.rand(5).to(device)
        network(torch.rand(5, 3, 9, 11))  # which moves BatchNorm's statistics
    batch = Batch(images, torch.arange(5, device=device), np.arange(5))
    weights = list(trained_weights(network.to(device)).values())
    with network.evaluating():
        losses = functional.cross_entropy(network(images), batch.labels, reduction="none")
    each = [torch.autograd.grad(loss, weights, retain_graph=True) for loss in losses]
    expected = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in each])

    parts = [(loss, list(blocks)) for loss, blocks in example_gradients(network, batch)]
    first, squares = dict(zip(weights, each[0], strict=True)), {w: 0 * w.detach() for w in weights}
    for (_, blocks), own in zip(parts, factors.split(len(parts[0][0])), strict=True):
        for block in blocks:
            block.add_squares_to(squares, own)

    def gathered(measure):
        return torch.cat([sum(map(measure, blocks, parts[0][1])) for _, blocks in parts])

    def is_close(found, wanted):
        return (found - wanted).abs().max() < 2e-3 * wanted.abs().max()  # which allows for TF32

    products = expected @ expected.T
    assert is_close(torch.cat([loss for loss, _ in parts]), losses)
    assert is_close(gathered(lambda block, _: block.squared_lengths()), products.diagonal())
    assert is_close(gathered(lambda block, _: block.along(first)), products[0])
    assert is_close(gathered(lambda a, b: a.products(b)), products[:, : len(parts[0][0])])
    wanted = (factors @ expected.square()).split([weight.numel() for weight in weights])
    assert all(map(is_close, (total.flatten() for total in squares.values()), wanted))
    assert network.training and all(weight.grad is None for weight in weights)
