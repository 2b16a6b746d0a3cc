"""Loading a backbone's pretrained weights from torchvision, from a file or from an earlier run."""

import contextlib
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.core.data.arrays import first_few
from arcl_tune.errors import InputError

StateDict = dict[str, Tensor]

_KEYS_OF_A_RUN = {"network", "memory", "learner", "results"}
_HEADS = ("fc", "head", "heads", "linear", "classifier")
_NORMALISATION = re.compile(
    r"normali[sz]|(^|\.)((image|img|input|pixel|data|norm)_)?(mean|std|mu|sigma)$", re.IGNORECASE
)
_ADVICE_ON_EXTRAS = (
    " Only a head is dropped. If the network does not need these tensors, save the file without "
    "them. A backbone's input is always normalised by the training set's own statistics."
)


def load_into(layers: nn.Module, settings: BackboneSettings) -> None:
    """Load `backbone.weights`. Every tensor must be there and fit, and only a head may be extra.

    Extra tensors are a fault too, because a ResNet-101 has every tensor of a ResNet-50.
    """
    own = _tensors_of(layers.state_dict())
    given, extra = _match(_read(settings), own, settings.weights)
    shared = [name for name in own if name in given]
    faults = {
        "lack": [name for name in own if name not in given],
        "also have": extra,
        "have another shape in": [
            f"{name} ({list(given[name].shape)}, not {list(own[name].shape)})"
            for name in shared
            if given[name].shape != own[name].shape
        ],
        "are not finite in": [name for name in shared if not given[name].isfinite().all()],
    }
    for fault, names in faults.items():
        if names:
            raise InputError(
                f"backbone.weights: the weights in {settings.weights} do not fit {settings.name}. "
                f"They {fault} {first_few(names, 3)}.{_ADVICE_ON_EXTRAS if names is extra else ''}"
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
            f"backbone.weights: {path} is not a complete .safetensors file or a state dict of "
            f"tensors ({type(error).__name__}). Save one with torch.save(model.state_dict(), path)."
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


def _download(name: str) -> StateDict:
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


def _match(content: Mapping[Any, Any], own: StateDict, source: str) -> tuple[StateDict, list[str]]:
    """The file's tensors under the backbone's names, and the names of any extras but a head's."""
    state = _flattened(content, own)
    networks = _by_prefix(state, own) or {"": _renamed(state, "", own)}
    fitting = [prefix for prefix, found in networks.items() if _fits(found, own)]
    prefixes = fitting or [max(networks, key=lambda each: len(own.keys() & networks[each].keys()))]
    given, *others = (networks[prefix] for prefix in prefixes)
    if not all(torch.equal(other[name], given[name]) for other in others for name in own):
        places = " and ".join(f"{prefix}*" if prefix else "no prefix" for prefix in fitting)
        raise InputError(
            f"backbone.weights: {source} holds several networks that fit, under {places}. "
            "Save the one that you want in a file of its own."
        )

    def has_a_place(name: str, prefix: str) -> bool:
        if not name.startswith(prefix):
            return _is_head_beside(prefix, name, state)
        short = _own_name(name.removeprefix(prefix), own)
        return short in own or short.partition(".")[0] in _HEADS

    return given, [name for name in state if not any(has_a_place(name, each) for each in prefixes)]


def _flattened(content: Mapping[Any, Any], own: StateDict) -> StateDict:
    """A checkpoint's networks, each under its key, and any normalisation that is saved with them.

    The checkpoint's optimiser, scores and random state are left out.
    """
    parts = [_tensors_of(content)]
    parts += [_tensors_of(v, f"{key}.") for key, v in content.items() if isinstance(v, Mapping)]
    alike = [part for part in parts if _by_prefix(part, own)] or [max(parts, key=len)]
    fitting = [p for p in alike if any(_fits(each, own) for each in _by_prefix(p, own).values())]
    beside = {n: t for part in parts for n, t in part.items() if _NORMALISATION.search(n)}
    for name, value in content.items():
        if isinstance(value, list | tuple) and _NORMALISATION.search(str(name)):
            beside[str(name)] = torch.empty(0)  # only its name is needed, to refuse the file
    return {name: tensor for part in (*(fitting or alike), beside) for name, tensor in part.items()}


def _tensors_of(state: Mapping[Any, Any], prefix: str = "") -> StateDict:
    """The tensors of a state dict, without BatchNorm's counters, which many files lack."""
    tensors = {f"{prefix}{name}": v for name, v in state.items() if isinstance(v, Tensor)}
    return {name: v for name, v in tensors.items() if not name.endswith("num_batches_tracked")}


def _by_prefix(state: StateDict, own: StateDict) -> dict[str, StateDict]:
    """The tensors under each prefix, such as `module.`, that has the backbone's first tensor.

    The shortest prefix comes first.
    """
    first = next(iter(own), "")
    prefixes = [name.removesuffix(first) for name in state if f".{name}".endswith(f".{first}")]
    return {prefix: _renamed(state, prefix, own) for prefix in sorted(prefixes, key=len)}


def _renamed(state: StateDict, prefix: str, own: StateDict) -> StateDict:
    """The tensors whose names start with `prefix`, under the names that the backbone uses."""
    names = (name for name in state if name.startswith(prefix))
    return {_own_name(name.removeprefix(prefix), own): state[name] for name in names}


def _own_name(name: str, own: StateDict) -> str:
    return name if name in own else name.replace(".shortcut.", ".downsample.")


def _fits(found: StateDict, own: StateDict) -> bool:
    return all(name in found and found[name].shape == own[name].shape for name in own)


def _is_head_beside(prefix: str, name: str, state: StateDict) -> bool:
    """Whether a tensor outside `prefix` is a head's.

    A head has one of the usual names, or is a linear layer after the backbone in a `Sequential`.
    """
    for ours, theirs in zip(prefix.split("."), name.split("."), strict=False):
        if ours != theirs:
            follows = ours.isdigit() and theirs.isdigit() and int(theirs) > int(ours)
            weight = state.get(f"{name.rpartition('.')[0]}.weight")
            return theirs in _HEADS or (follows and weight is not None and weight.ndim == 2)
    return False
