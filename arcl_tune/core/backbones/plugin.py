"""A user's own network as a backbone."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from arcl_tune.config import plugins
from arcl_tune.core.backbones.base import ImageShape, WrappedBackbone, eval_mode
from arcl_tune.errors import InputError


class PluginBackbone(WrappedBackbone):
    """Wraps the module that `module:callable` returns, and checks the shape of its output."""

    def __init__(self, reference: str, shape: ImageShape) -> None:
        super().__init__()
        with plugins.calling(f"building the backbone {reference}({shape})"):
            build = plugins.load(reference)
            _refuse_a_model_zoo(reference, build)
            self.module = build(shape)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{reference} must return a torch.nn.Module, not {self.module!r:.60}")
        _refuse_trained_scripts(reference, self.module)
        _register_constants(self.module)
        self.takes_raw_pixels = getattr(self.module, "raw_pixels", False) is True
        self.working_pixels = _working_pixels(reference, self.module)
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
        with self.taking_a_batch_of(images.shape[0]):
            output = self.module(self.laid_out(images))
        features, maps = output if isinstance(output, tuple | list) else (output, ())
        if features.ndim == 1 and len(images) == 1:  # the usual `x.squeeze()` took the batch too
            features = features[None]
        return features, list(maps)


def _is_batch(output: object, dimensions: int) -> bool:
    return isinstance(output, Tensor) and output.ndim == dimensions and len(output) == 2


def _refuse_a_model_zoo(reference: str, build: Callable[..., Any]) -> None:
    """Refuse a constructor that would take the image shape for a request to download weights."""
    library = str(getattr(build, "__module__", "")).partition(".")[0]
    first = next(iter(inspect.signature(build).parameters), None)
    if library in ("torchvision", "timm") or first in ("pretrained", "weights"):
        raise InputError(
            f"backbone.name: {reference} builds a whole classifier and takes no image shape. Write "
            f"timm:NAME for one of timm's models, such as timm:resnet18, or name a function of "
            "your own that takes the shape and returns the network without its head:\n"
            "    def backbone(shape):\n"
            "        network = torchvision.models.resnet18()\n"
            "        network.fc = torch.nn.Identity()\n"
            "        return network"
        )


def _refuse_trained_scripts(reference: str, module: nn.Module) -> None:
    scripts = (layer for layer in module.modules() if isinstance(layer, torch.jit.ScriptModule))
    if any(weight.requires_grad for script in scripts for weight in script.parameters()):
        raise InputError(
            f"backbone {reference} has weights to train in a TorchScript module, which attacks "
            "and regularisers cannot copy or inspect. Return the module as it is before "
            "torch.jit.script or torch.jit.trace. backbone.weights can load its state dict."
        )


def _register_constants(module: nn.Module) -> None:
    """Make plain tensors follow the module's device and precision. No checkpoint holds them."""
    for layer in module.modules():
        for name, value in list(vars(layer).items()):
            if (
                isinstance(value, Tensor)
                and not value.requires_grad
                and value.dtype != torch.double
            ):
                delattr(layer, name)
                layer.register_buffer(name, value, persistent=False)


def _working_pixels(reference: str, module: nn.Module) -> int:
    match getattr(module, "working_size", (0, 0)):
        case int(side):
            return side * side
        case (int(height), int(width)):
            return height * width
        case other:
            raise InputError(f"{reference}: working_size must be (height, width), not {other!r}")
