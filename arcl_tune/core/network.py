"""The classifier that is trained, and the frozen copy of it that is attacked."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from arcl_tune.core.backbones.base import Backbone, Statistics, eval_mode
from arcl_tune.core.backbones.folding import folds_in
from arcl_tune.core.precision import computing_in, sound_kernels


class Network(nn.Module):
    """A backbone and a head, from pixels in [0, 1] to logits, so that ε is in pixel units.

    Only the backbone computes in `dtype`. Logits rounded to bfloat16 would often be equal for an
    image and its neighbour, which leaves the TRADES attack without a gradient.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: Backbone,
        head: nn.Module,
        statistics: Statistics,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.compute_dtype = dtype
        statistics = backbone.statistics_from_file or backbone.statistics or statistics
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1))

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))

    def features(self, images: Tensor) -> Tensor:
        normalised = self.normalise(images)
        with computing_in(self.compute_dtype, images.device):
            return self.backbone(normalised)[0].float()

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """LiDER's F_0, F_1, ... This pass leaves BatchNorm's running statistics alone."""
        normalised = self.normalise(images)
        with self.running_statistics_held(), computing_in(self.compute_dtype, images.device):
            maps = self.backbone.feature_maps(normalised)
        return [normalised[:, : images.shape[1]], *maps]  # a grey image stays grey

    @contextmanager
    def running_statistics_held(self) -> Iterator[None]:
        """Have BatchNorm use each batch's statistics for a while, and remember none."""
        norms = [m for m in self.modules() if isinstance(m, _NormBase) and m.track_running_stats]
        for norm in norms:
            norm.track_running_stats = False
        try:
            yield
        finally:
            for norm in norms:
                norm.track_running_stats = True

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch to eval mode and float32 for a while, to measure and not train."""
        dtype, self.compute_dtype = self.compute_dtype, torch.float32
        try:
            with eval_mode(self):
                yield
        finally:
            self.compute_dtype = dtype


class FrozenNetwork:
    """The network in eval mode, with BatchNorm folded away and weights cast once.

    Being a copy without weight gradients, it lets no attack touch the training state.
    """

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        self._network = network
        self._dtype = dtype
        self._head = copy.deepcopy(network.head).requires_grad_(False).eval()
        self._backbone = copy.deepcopy(network.backbone).lay_out_weights()
        pairs = {"head": self._head, "backbone": self._backbone}
        self._folds = folds_in(network.backbone, self._backbone, network.backbone.folds)
        self._backbone.to(dtype).requires_grad_(False).eval()
        self._links = [
            link
            for name, twin in pairs.items()
            for link in _links(network.get_submodule(name), twin)
        ]
        folded = {id(tensor) for fold in self._folds for tensor in fold.sources}
        self._copied = [link for link in self._links if id(link.first) not in folded]
        self._layers_that_watch_their_mode = [
            layer
            for twin in pairs.values()
            for layer in twin.modules()
            if type(layer).train is not nn.Module.train
        ]
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> "FrozenNetwork":
        """Copy the network's present weights and buffers."""
        for layer in self._layers_that_watch_their_mode:
            layer.train()  # on which it drops what it has cached, as TinyViT's attention does
        for link in self._copied:
            link.copy.copy_(getattr(link.layer, link.name))
        for fold in self._folds:
            fold.refresh()
        for layer in self._layers_that_watch_their_mode:
            layer.eval()
        return self

    def reassigned(self) -> list[str]:
        """The network's weights and buffers that are other tensors than when it was copied."""
        return [
            f"{type(link.layer).__name__}.{link.name}"
            for link in self._links
            if getattr(link.layer, link.name) is not link.first
        ]

    def features(self, images: Tensor) -> Tensor:
        normalised = self._network.normalise(images).to(self._dtype)
        with sound_kernels(self._dtype, images.device):
            return self._backbone(normalised)[0].float()

    def __call__(self, images: Tensor) -> Tensor:
        return self._head(self.features(images))


class _Link(NamedTuple):
    """A layer's weight or buffer, the tensor that it was at first, and its frozen copy."""

    layer: nn.Module
    name: str
    first: Tensor
    copy: Tensor


def _links(source: nn.Module, target: nn.Module) -> Iterator[_Link]:
    """A link for each tensor of the source's state dict that the target has too."""
    saved = set(map(id, source.state_dict(keep_vars=True).values()))
    twins = dict(target.named_modules())
    for path, layer in source.named_modules():
        tensors = (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False))
        for name, tensor in tensors:
            if id(tensor) in saved and hasattr(twins.get(path), name):
                yield _Link(layer, name, tensor, getattr(twins[path], name))
