"""The classifier that is trained, and the frozen copy of it that is attacked."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from arcl_tune.core.backbones.base import Backbone, ConvNorm


class Network(nn.Module):
    """Takes pixels in [0, 1], so that ε is in pixel units.

    Only the backbone computes in `dtype`. Logits rounded to bfloat16 would often be equal for an
    image and its neighbour, which leaves the TRADES attack without a gradient.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: Backbone,
        classes: int,
        statistics: tuple[Sequence[float], Sequence[float]],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(backbone.feature_count, classes)
        self.compute_dtype = dtype
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1))

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        features, _ = self._encode(self.normalise(images))
        return self.head(features.float())

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """LiDER's F_0, F_1, ... This pass leaves BatchNorm's running statistics alone."""
        normalised = self.normalise(images)
        with self._running_statistics_held():
            return [normalised, *self._encode(normalised)[1]]

    def _encode(self, normalised: Tensor) -> tuple[Tensor, list[Tensor]]:
        if self.compute_dtype == torch.float32:
            return self.backbone(normalised)
        with torch.autocast(normalised.device.type, self.compute_dtype):
            return self.backbone(normalised)

    @contextmanager
    def _running_statistics_held(self) -> Iterator[None]:
        norms = [
            module
            for module in self.modules()
            if isinstance(module, nn.BatchNorm2d) and module.track_running_stats
        ]
        for norm in norms:
            norm.track_running_stats = False
        try:
            yield
        finally:
            for norm in norms:
                norm.track_running_stats = True


class FrozenNetwork:
    """The network in eval mode, with BatchNorm folded away and weights cast once.

    Being a copy without weight gradients, it lets no attack touch the training state.
    """

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        self._network = network
        self._dtype = dtype
        self._head = copy.deepcopy(network.head).requires_grad_(False)
        self._backbone = copy.deepcopy(network.backbone)
        self._folds: list[tuple[ConvNorm, nn.Conv2d]] = []
        for name, module in network.backbone.named_modules():
            if isinstance(module, ConvNorm):
                conv = self._backbone.get_submodule(f"{name}.conv")
                assert isinstance(conv, nn.Conv2d)
                conv.bias = nn.Parameter(torch.empty_like(module.norm.bias))
                self._backbone.set_submodule(name, conv)
                self._folds.append((module, conv))
        self._backbone.to(dtype).requires_grad_(False).eval()
        self._copies = _same_named(network.head, self._head)
        self._copies += _same_named(network.backbone, self._backbone)
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        """Catch up with the network's present weights."""
        for source, target in self._copies:
            target.copy_(source)
        for layer, conv in self._folds:
            layer.fold_into(conv)

    def __call__(self, images: Tensor) -> Tensor:
        features, _ = self._backbone(self._network.normalise(images).to(self._dtype))
        return self._head(features.float())


def _same_named(source: nn.Module, target: nn.Module) -> list[tuple[Tensor, Tensor]]:
    sources, targets = source.state_dict(), target.state_dict()
    return [(sources[name], targets[name]) for name in targets if name in sources]
