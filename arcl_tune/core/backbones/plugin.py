"""A user's own network as a backbone."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from arcl_tune.config import plugins
from arcl_tune.core.backbones.base import Backbone, ImageShape, eval_mode
from arcl_tune.errors import InputError


class PluginBackbone(Backbone):
    """Wraps the module that `module:callable` returns, and checks the shape of its output."""

    def __init__(self, reference: str, shape: ImageShape) -> None:
        super().__init__()
        with plugins.calling(f"building the backbone {reference}({shape})"):
            self.module: nn.Module = plugins.load(reference)(shape)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{reference} must return a torch.nn.Module, not {self.module!r:.60}")
        probe = torch.zeros(2, shape.channels, shape.height, shape.width)
        if not self.module.training:  # model hubs return networks in eval mode
            self.module.train()
        with (
            plugins.calling(f"running {reference} on {tuple(probe.shape)}"),
            eval_mode(self),
            torch.no_grad(),
        ):
            features, maps = self(probe)
        if not _is_batch(features, dimensions=2) or not all(_is_batch(m, 4) for m in maps):
            raise InputError(
                f"the forward method of {reference} must return N × D features, or a pair of "
                "those features and a list of N × C × H × W feature maps."
            )
        self.feature_count = features.shape[1]

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        # One image may have no batch variance, and an epoch's last batch may be one image.
        norms = [m for m in self.modules() if isinstance(m, _BatchNorm)] if len(images) == 1 else []
        with eval_mode(*norms):
            # Batches are channels-last in memory, on which the usual `x.view(len(x), -1)` fails.
            output = self.module(images.clone(memory_format=torch.contiguous_format))
        features, maps = output if isinstance(output, tuple | list) else (output, ())
        return features, list(maps)

    @property
    def layers(self) -> nn.Module:
        return self.module

    def foldable_pairs(self) -> list[tuple[str, str]]:
        """No pairs, because the order of a user's layers does not show how they are wired."""
        return []


def _is_batch(output: object, dimensions: int) -> bool:
    return isinstance(output, Tensor) and output.ndim == dimensions and len(output) == 2
