"""The interface of a backbone, and the parts that backbones share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.core.backbones import weights_files
from arcl_tune.core.backbones.folding import Pair

Statistics = tuple[Sequence[float], Sequence[float]]
"""The mean and the standard deviation of each channel."""


class ImageShape(NamedTuple):
    """The size of one input image.

    The function or class that `backbone.name: module:callable` names is called with an
    `ImageShape`, and returns the backbone. The fields are in NumPy's order, with the channels
    last, but the backbone receives batches of N × channels × height × width.

    Attributes:
        height: The number of rows of pixels.
        width: The number of columns of pixels.
        channels: 1 for grey images, and 3 for RGB images.

    Example:
        >>> from torch import nn
        >>> def mlp(shape: ImageShape) -> nn.Module:
        ...     pixels = shape.channels * shape.height * shape.width
        ...     return nn.Sequential(nn.Flatten(), nn.Linear(pixels, 128), nn.ReLU())
    """

    height: int
    width: int
    channels: int


class Backbone(nn.Module):
    """A network without its head. It maps normalised images to features and feature maps."""

    feature_count: int
    statistics: Statistics | None = None  # what its input is normalised by, if not the data's own
    statistics_from_file: Statistics | None = None  # the same, where its weights brought them
    takes_raw_pixels = False
    working_pixels = 0  # of one image, if the backbone resizes it
    unused_layers: tuple[str, ...] = ()  # which weights files have, besides a head of a usual name
    channels_last = True  # the layout in memory that it computes in
    folds: Sequence[Pair] = ()  # which its frozen copy computes as one convolution each

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The N × feature_count features, and the maps that LiDER compares, before activation."""
        raise NotImplementedError

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        return self(images)[1]

    @property
    def layers(self) -> nn.Module:
        """The module that pretrained weights are loaded into."""
        return self

    def read_weights(self, settings: BackboneSettings) -> Mapping[Any, Any]:
        """The checkpoint that `backbone.weights` names."""
        if settings.weights == "torchvision":
            return weights_files.torchvision_weights(settings.name)
        return weights_files.read_weights(Path(settings.weights))

    def pretrained_state(self) -> dict[str, Tensor]:
        """A state dict that gives another run this backbone's weights and their normalisation."""
        state = self.layers.state_dict()
        if self.statistics_from_file:
            mean, std = map(torch.tensor, self.statistics_from_file)
            state |= {"input_normalisation.mean": mean, "input_normalisation.std": std}
        return state

    def under_vmap(self) -> AbstractContextManager[Any]:
        """The context in which per-example gradients are taken."""
        return nullcontext()

    def dropout_sites(self) -> list[nn.Module]:
        """The layers that stable SGD follows with dropout."""
        return []

    def lay_out_weights(self) -> Self:
        """Give the convolutions' weights the layout that the backbone computes in."""
        for layer in self.modules() if self.channels_last else ():
            weight = dict(layer.named_parameters(recurse=False)).get("weight")
            if isinstance(layer, nn.Conv2d) and weight is not None:
                weight.data = weight.data.to(memory_format=torch.channels_last)
        return self


class WrappedBackbone(Backbone):
    """A backbone around a module that someone else wrote."""

    module: nn.Module
    channels_last = False  # until it is checked, since the usual `x.view(len(x), -1)` fails on it

    @property
    def layers(self) -> nn.Module:
        return self.module

    def laid_out(self, images: Tensor) -> Tensor:
        """A copy of the images in the layout that the module computes in."""
        if not self.channels_last:
            return images.clone(memory_format=torch.contiguous_format)
        pixels = images.permute(0, 2, 3, 1)  # vmap does not know torch.channels_last
        return pixels.clone(memory_format=torch.contiguous_format).permute(0, 3, 1, 2)

    def taking_a_batch_of(self, images: int) -> AbstractContextManager[None]:
        """Have BatchNorm use its running statistics on one image, which may have no variance."""
        layers = self.modules() if images == 1 else ()
        return eval_mode(*(layer for layer in layers if isinstance(layer, _BatchNorm)))


class BatchNorm(nn.BatchNorm2d):
    """BatchNorm that uses its running statistics when a batch has one value per channel."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.numel() == self.num_features:  # one 1 × 1 map has no batch variance
            return functional.batch_norm(
                maps, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        return super().forward(maps)


@contextmanager
def eval_mode(*modules: nn.Module) -> Iterator[None]:
    """Use eval mode inside the block. Each layer then gets its own earlier mode back."""
    modes = [(layer, layer.training) for module in modules for layer in module.modules()]
    outermost = [module.training for module in modules]
    for module in modules:
        module.eval()
    try:
        yield
    finally:
        for module, was_training in zip(modules, outermost, strict=True):
            module.train(was_training)  # on which a layer may drop what it has cached
        for layer, was_training in modes:
            layer.training = was_training
