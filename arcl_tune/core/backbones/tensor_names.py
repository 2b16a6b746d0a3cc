"""Which tensors of a weights file are the backbone's, and which would be lost."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from arcl_tune.errors import InputError

Tensors = dict[str, Tensor]

_HEADS = ("fc", "head", "heads", "linear", "classifier")
_NORMALISATION = re.compile(
    r"normali[sz]|(^|\.)((image|img|input|pixel|data|norm)_)?(mean|std|mu|sigma)$", re.IGNORECASE
)


def tensors_of(state: Mapping[Any, Any], prefix: str = "") -> Tensors:
    """Without BatchNorm's counters, which many files lack."""
    return {
        f"{prefix}{name}": value
        for name, value in state.items()
        if isinstance(value, Tensor) and not str(name).endswith("num_batches_tracked")
    }


def match(content: Mapping[Any, Any], own: Tensors, source: str) -> tuple[Tensors, list[str]]:
    """The file's tensors under the backbone's names, and the names of all others but a head's."""
    state = _flattened(content, own)
    by_prefix = {prefix: _without(prefix, state, own) for prefix in _prefixes(state, own) or [""]}
    prefix = max(by_prefix, key=lambda each: _overlap(by_prefix[each], own))
    given = by_prefix[prefix]
    whole = [each for each, found in by_prefix.items() if _fits(found, own)]
    others = [by_prefix[each] for each in whole if each != prefix]
    if not all(torch.equal(other[name], given[name]) for other in others for name in own):
        places = " and ".join(f"{each}*" if each else "no prefix" for each in whole)
        raise InputError(
            f"backbone.weights: {source} holds several networks that fit, under {places}; "
            "save the one to load in a file of its own"
        )

    def has_a_place(name: str, under: str) -> bool:
        if not name.startswith(under):
            return _is_head_beside(under, name, state)
        short = _own_name(name.removeprefix(under), own)
        return short in own or short.partition(".")[0] in _HEADS

    copies = whole or [prefix]
    return given, [name for name in state if not any(has_a_place(name, each) for each in copies)]


def _flattened(content: Mapping[Any, Any], own: Tensors) -> Tensors:
    """A checkpoint's state dicts, each under its key, and any normalisation beside them.

    Its optimiser, scores and random state are no part of the model.
    """
    parts = [tensors_of(content)]
    parts += [tensors_of(v, f"{key}.") for key, v in content.items() if isinstance(v, Mapping)]
    alike = [part for part in parts if _prefixes(part, own)] or [max(parts, key=len)]
    fitting = [p for p in alike if any(_fits(_without(x, p, own), own) for x in _prefixes(p, own))]
    networks = fitting or alike
    beside = {n: t for part in parts for n, t in part.items() if _NORMALISATION.search(n)}
    for name, value in content.items():
        if isinstance(value, list | tuple) and _NORMALISATION.search(str(name)):
            beside[str(name)] = torch.empty(0)  # only its name is needed, to refuse the file
    return {name: tensor for part in (*networks, beside) for name, tensor in part.items()}


def _overlap(found: Tensors, own: Tensors) -> tuple[bool, int]:
    return _fits(found, own), len(own.keys() & found.keys())


def _fits(found: Tensors, own: Tensors) -> bool:
    return all(name in found and found[name].shape == own[name].shape for name in own)


def _prefixes(state: Tensors, own: Tensors) -> list[str]:
    """Those under which the backbone's first tensor stands, such as `module.`; shortest first."""
    first = next(iter(own), "")
    found = [name.removesuffix(first) for name in state if f".{name}".endswith(f".{first}")]
    return sorted(found, key=len)


def _without(prefix: str, state: Tensors, own: Tensors) -> Tensors:
    return {
        _own_name(name.removeprefix(prefix), own): tensor
        for name, tensor in state.items()
        if name.startswith(prefix)
    }


def _own_name(name: str, own: Tensors) -> str:
    return name if name in own else name.replace(".shortcut.", ".downsample.")


def _is_head_beside(prefix: str, name: str, state: Tensors) -> bool:
    """By its name, or as a linear layer that follows the backbone in an `nn.Sequential`."""
    for ours, theirs in zip(prefix.split("."), name.split("."), strict=False):
        if ours != theirs:
            follows = ours.isdigit() and theirs.isdigit() and int(theirs) > int(ours)
            weight = state.get(f"{name.rpartition('.')[0]}.weight")
            return theirs in _HEADS or (follows and weight is not None and weight.ndim == 2)
    return False
