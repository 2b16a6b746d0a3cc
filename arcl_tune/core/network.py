"""The classifier that is trained, and the frozen copy of it that is attacked."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from arcl_tune.core.backbones.base import Backbone, Statistics, eval_mode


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
        with self._precision(images):
            return self.backbone(normalised)[0].float()

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """LiDER's F_0, F_1, ... This pass leaves BatchNorm's running statistics alone."""
        normalised = self.normalise(images)
        with self.running_statistics_held(), self._precision(images):
            maps = self.backbone.feature_maps(normalised)
        return [normalised[:, : images.shape[1]], *maps]  # a grey image stays grey

    def _precision(self, images: Tensor) -> AbstractContextManager[Any]:
        if self.compute_dtype == torch.float32:
            return nullcontext()
        return torch.autocast(images.device.type, self.compute_dtype)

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
        self._backbone = copy.deepcopy(network.backbone)
        self._folds: list[tuple[Any, Any, Any]] = []
        layer = network.backbone.get_submodule
        for conv_name, norm_name in network.backbone.foldable_pairs():
            conv, norm = layer(conv_name), layer(norm_name)
            folded = self._backbone.get_submodule(conv_name)
            folded.bias = nn.Parameter(torch.empty_like(norm.get_parameter("bias")))
            self._backbone.set_submodule(norm_name, nn.Identity())
            self._folds.append((conv, norm, folded))
        self._backbone.to(dtype).requires_grad_(False).eval()
        folded_weights = {id(folded.weight) for _, _, folded in self._folds}
        self._copies = [
            (source, target)
            for pair in ((network.head, self._head), (network.backbone, self._backbone))
            for source, target in _same_named(*pair)
            if id(target) not in folded_weights
        ]
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> "FrozenNetwork":
        """Copy the network's present weights."""
        for source, target in self._copies:
            target.copy_(source)
        for conv, norm, folded in self._folds:
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            folded.weight.copy_(conv.weight * scale[:, None, None, None])
            folded.bias.copy_(norm.bias - norm.running_mean * scale)
        return self

    def features(self, images: Tensor) -> Tensor:
        return self._backbone(self._network.normalise(images).to(self._dtype))[0].float()

    def __call__(self, images: Tensor) -> Tensor:
        return self._head(self.features(images))


def _same_named(source: nn.Module, target: nn.Module) -> list[tuple[Tensor, Tensor]]:
    sources, targets = source.state_dict(keep_vars=True), target.state_dict(keep_vars=True)
    return [(sources[name], targets[name]) for name in targets if name in sources]
