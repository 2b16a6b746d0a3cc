"""Reading weights from torchvision, a file or an earlier run, without running any code."""

import contextlib
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arcl_tune.errors import InputError

_KEYS_OF_A_RUN = {"network", "memory", "learner", "results"}


class Unread:
    """Stands in for an object beside a checkpoint's tensors, whose own class is never called."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


_NUMPY = ("numpy.core.multiarray", "numpy._core.multiarray")
_STAND_INS: list[Any] = [
    *((Unread, f"{module}.{name}") for module in _NUMPY for name in ("_reconstruct", "scalar")),
    *((Unread, name) for name in ("numpy.dtype", "numpy.ndarray")),
    *((Unread, name) for name in ("argparse.Namespace", "types.SimpleNamespace")),
    *((Unread, f"pathlib{m}.{os}Path") for m in ("", "._local") for os in ("Posix", "Windows")),
    *((Unread, f"datetime.{name}") for name in ("date", "datetime", "timedelta", "timezone")),
    *((Unread, name) for name in ("builtins.range", "torch.torch_version.TorchVersion")),
]


def read_weights(path: Path) -> Mapping[Any, Any]:
    """The content of a checkpoint, or the backbone of a finished run."""
    if path.is_dir():
        path = _final_weights(path)
    state: Any
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            with path.open("rb") as file, torch.serialization.safe_globals(_STAND_INS):
                state = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            fault = f"holds a {refused[1]}, which cannot be read without running code"
        else:
            kind = type(error).__name__
            fault = f"is not a complete .safetensors file or a state dict of tensors ({kind})"
        raise InputError(
            f"backbone.weights: {path} {fault}. Save the weights alone, with "
            "torch.save(model.state_dict(), path)."
        ) from None
    if not isinstance(state, Mapping):
        raise InputError(f"backbone.weights: {path} holds a {type(state).__name__}, not a dict.")
    if state.keys() >= _KEYS_OF_A_RUN:  # drop its normalisation: this run's comes from its own data
        return {n: tensor for n, tensor in state["network"].items() if n.startswith("backbone.")}
    return state


def _final_weights(folder: Path) -> Path:
    """The weights file in a run's folder, or in a study that has one finished run."""
    records = [*folder.glob("run.json"), *sorted(folder.glob("runs/*/run.json"))]
    runs = [p.parent for p in records if json.loads(p.read_bytes())["status"] == "finished"]
    subject = f"backbone.weights: {folder}"
    if len(runs) > 1:
        raise InputError(f"{subject} has {len(runs)} finished runs. Name one, such as {runs[0]}.")
    if not runs:
        raise InputError(f"{subject} is neither a file nor a finished run or study.")
    return runs[0] / "final.pt"


def torchvision_weights(name: str) -> dict[str, Tensor]:
    """torchvision's ImageNet weights, which it downloads once."""
    from torchvision.models import get_model_weights

    weights = get_model_weights(name).IMAGENET1K_V1
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return weights.get_state_dict(check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"torchvision's weights for {name} could not be downloaded: {error}\n"
            f"If there is no network, fetch {weights.url} and set backbone.weights to that file."
        ) from None
