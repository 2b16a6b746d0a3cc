"""Any of timm's models as a backbone."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from arcl_tune.config import plugins
from arcl_tune.config.backbones import TIMM, BackboneSettings
from arcl_tune.core.backbones.base import ImageShape, WrappedBackbone, eval_mode
from arcl_tune.errors import InputError, suggest


class TimmBackbone(WrappedBackbone):
    """A timm model without its classifier, behind the resizing and normalisation that it expects.

    A grey image becomes an RGB image when it is normalised by three channels' statistics.
    """

    resizes: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(self, settings: BackboneSettings, shape: ImageShape) -> None:
        super().__init__()
        self._name = settings.name.removeprefix(TIMM)
        _check_name(self._name)
        self.module = _timm().create_model(self._name, pretrained=False, num_classes=0)
        expected: dict = self.module.pretrained_cfg
        self.statistics = expected["mean"], expected["std"]
        heads = expected.get("classifier") or ()
        heads = (heads,) if isinstance(heads, str) else heads
        self.unused_layers = tuple(head.partition(".")[0] for head in heads)

        resizes = settings.resize == "always" or expected.get("fixed_input_size", False)
        height, width = expected["input_size"][1:] if resizes else shape[:2]
        self.working_pixels = height * width
        self._keeps_size = (height, width) == shape[:2]
        self.register_buffer("resizes", torch.tensor(resizes))
        for name, sizes in (("rows", (shape.height, height)), ("columns", (shape.width, width))):
            matrix = _resampling(*sizes, expected["interpolation"])
            self.register_buffer(name, matrix, persistent=False)

        try:
            with eval_mode(self), torch.no_grad():
                self.feature_count = self(torch.zeros(1, 3, *shape[:2]))[0].shape[1]
        except (RuntimeError, AssertionError) as error:
            advice = "" if resizes else "\nSet backbone.resize: always, to give it its usual size."
            raise InputError(
                f"backbone {settings.name} fails on images of {height} × {width}: {error}{advice}"
            ) from None

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The features alone, since few runs read the maps."""
        with self.taking_a_batch_of(images.shape[0]):
            return self.module(self._resized(images)), []

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """The output of each stage or block, for the models whose code gives those."""
        if not (intermediates := getattr(self.module, "forward_intermediates", None)):
            return []
        with self.taking_a_batch_of(images.shape[0]):
            return intermediates(self._resized(images), output_fmt="NCHW", intermediates_only=True)

    def under_vmap(self) -> AbstractContextManager[Any]:
        """Plain attention, since vmap lacks rules for the fused kernels."""
        return sdpa_kernel(SDPBackend.MATH)

    def _resized(self, images: Tensor) -> Tensor:
        return self.laid_out(images if self._keeps_size else self.rows @ images @ self.columns.T)

    def read_weights(self, settings: BackboneSettings) -> Mapping[Any, Any]:
        if settings.weights == "timm":
            return self._download()
        content = dict(super().read_weights(settings))
        resized = bool(content.pop("backbone.resizes", self.resizes))  # an earlier run has it
        if resized != bool(self.resizes):
            raise InputError(
                f"backbone.weights: {settings.weights} was trained at another input size; set "
                f"backbone.resize: {'always' if resized else 'if_needed'}, as that run had it"
            )
        return content

    def _download(self) -> dict[str, Tensor]:
        """timm's pretrained weights, which it keeps in the Hugging Face cache."""
        if not _timm().models.is_model_pretrained(self._name):
            raise InputError(
                f"timm has no pretrained weights for {self._name}; set backbone.weights to none "
                "or to a file"
            )
        try:
            with plugins.calling("timm's download"), torch.random.fork_rng(devices=[]):
                return _timm().create_model(self._name, pretrained=True, num_classes=0).state_dict()
        except InputError as error:
            raise InputError(
                f"the weights of {TIMM}{self._name} cannot be had, because {error}\nIf there is no "
                "network, fetch the model's model.safetensors from https://huggingface.co/timm "
                "and set backbone.weights to that file."
            ) from None


def _timm() -> ModuleType:
    try:
        import timm
    except ModuleNotFoundError:
        raise InputError(
            "a backbone.name of the form timm:NAME needs timm; install it with "
            "pip install 'arcl-tune[timm]', on every machine that trains"
        ) from None
    return timm


def _check_name(name: str) -> None:
    timm, (architecture, _, tag) = _timm(), name.partition(".")
    if not timm.is_model(architecture):
        hint = suggest(architecture, timm.list_models())
        if not hint.endswith("?"):  # there are too many to list
            hint = "timm.list_models() lists them"
        raise InputError(f"backbone.name: timm {timm.__version__} has no {architecture}; {hint}")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in tagged:
        hint = suggest(name, tagged) if tagged else f"it has none for {architecture}"
        raise InputError(f"backbone.name: timm {timm.__version__} has no weights {name}; {hint}")


def _resampling(before: int, after: int, mode: str) -> Tensor:
    """The after × before matrix that resizes one axis as Pillow does.

    Unlike `interpolate`, a product with it has a gradient that repeats on a GPU.
    """
    identity = torch.eye(before)[None, None]
    return functional.interpolate(identity, (after, before), mode=mode, antialias=True)[0, 0]
