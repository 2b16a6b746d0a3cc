"""Pretrained weights: torchvision's, a file's, or those of an earlier run."""

import contextlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from arcl_tune.config.protocol import BackboneSettings
from arcl_tune.core.backbones.tensor_names import match, tensors_of
from arcl_tune.errors import InputError

_OF_A_RUN = {"network", "memory", "learner", "results"}
_LEFT_OVER = (
    ". Only a head is dropped; save the file without these if the network does not need them. "
    "A backbone's input is normalised by the training set's own mean and standard deviation"
)


def load_into(layers: nn.Module, settings: BackboneSettings) -> None:
    """Every tensor must be there and fit, and only a head may be left over.

    A ResNet-101 has every tensor of a ResNet-50, so left-overs are no less a fault than gaps.
    """
    own = tensors_of(layers.state_dict())
    given, left_over = match(_read(settings), own, settings.weights)
    shared = [name for name in own if name in given]
    faults = {
        "lack": [name for name in own if name not in given],
        "also have": left_over,
        "have another shape in": [
            f"{name} ({list(given[name].shape)}, not {list(own[name].shape)})"
            for name in shared
            if given[name].shape != own[name].shape
        ],
        "are not finite in": [name for name in shared if not given[name].isfinite().all()],
    }
    for fault, names in faults.items():
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            raise InputError(
                f"backbone.weights: the weights in {settings.weights} do not fit {settings.name}: "
                f"they {fault} {', '.join(names[:3])}{more}" + _LEFT_OVER * (names is left_over)
            )
    layers.load_state_dict({name: given[name] for name in own}, strict=False)


def _read(settings: BackboneSettings) -> Mapping[Any, Any]:
    if settings.weights == "torchvision":
        return _download(settings.name)
    path = Path(settings.weights)
    if path.is_dir():
        path = _final_weights(path)
    state: Any
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            with path.open("rb") as file:
                state = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"backbone.weights: {path} is not a whole .safetensors file or a state dict of plain "
            f"tensors ({type(error).__name__}); save one with torch.save(model.state_dict(), path)"
        ) from None
    if not isinstance(state, Mapping):
        raise InputError(f"backbone.weights: {path} holds a {type(state).__name__}, no state dict")
    if state.keys() >= _OF_A_RUN:  # its normalisation is by its data, as this run's will be
        return {n: tensor for n, tensor in state["network"].items() if n.startswith("backbone.")}
    return state


def _final_weights(folder: Path) -> Path:
    """Of a run's folder, or of a study with one finished run."""
    records = [*folder.glob("run.json"), *sorted(folder.glob("runs/*/run.json"))]
    runs = [
        path.parent for path in records if json.loads(path.read_bytes())["status"] == "finished"
    ]
    if len(runs) > 1:
        raise InputError(
            f"backbone.weights: {folder} has {len(runs)} finished runs; name one, like {runs[0]}"
        )
    if not runs:
        raise InputError(
            f"backbone.weights: {folder} is neither a file nor a finished run or study"
        )
    return runs[0] / "final.pt"


def _download(name: str) -> dict[str, Tensor]:
    from torchvision.models import get_model_weights

    weights = get_model_weights(name).IMAGENET1K_V1
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return weights.get_state_dict(check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"could not download torchvision's weights for {name}: {error}\n"
            f"Without a network, fetch {weights.url} and set backbone.weights to that file."
        ) from None
