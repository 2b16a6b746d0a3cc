"""Loading a checkpoint into a backbone, whatever the names under which it was saved."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.core.backbones import normalisation
from arcl_tune.core.backbones.base import Backbone
from arcl_tune.core.data.arrays import first_few
from arcl_tune.errors import InputError

StateDict = dict[str, Tensor]

_HEADS = ("fc", "head", "heads", "linear", "classifier")
_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_DEEPEST = 4  # dicts within dicts
_ADVICE_ON_EXTRAS = (
    " Only a head is dropped, and a normalisation must be one mean and one std of pixels in "
    "[0, 1]. If the network does not need these, save the file without them."
)


def load_into(
    backbone: Backbone, content: Mapping[Any, Any], settings: BackboneSettings, channels: int
) -> None:
    """Load a checkpoint. Every tensor must be there and fit, and only a head may be extra.

    Extra tensors are a fault too, because a ResNet-101 has every tensor of a ResNet-50. An input
    normalisation among them becomes the backbone's.
    """
    matcher = _Matcher(backbone, settings.weights)
    own, (given, extra, prefixes) = matcher.own, matcher.match(content)
    backbone.statistics_from_file = normalisation.take_from(extra, prefixes, channels)
    shared = [name for name in own if name in given]
    faults = {
        "lack": [name for name in own if name not in given],
        "also have": list(extra),
        "have another shape in": [
            f"{name} ({list(given[name].shape)}, not {list(own[name].shape)})"
            for name in shared
            if given[name].shape != own[name].shape
        ],
        "are not finite in": [name for name in shared if not given[name].isfinite().all()],
    }
    for fault, names in faults.items():
        if names:
            advice = _ADVICE_ON_EXTRAS if fault == "also have" else ""
            raise InputError(
                f"backbone.weights: the weights in {settings.weights} do not fit {settings.name}. "
                f"They {fault} {first_few(names, 3)}.{advice}"
            )
    backbone.layers.load_state_dict({name: given[name] for name in own}, strict=False)


class _Matcher:
    """Finds a backbone's tensors in a checkpoint."""

    def __init__(self, backbone: Backbone, source: str) -> None:
        self._source, self._unused = source, (*_HEADS, *backbone.unused_layers)
        self.own: StateDict = {}  # each tensor once, under the first of its names
        self._own_names: dict[str, str] = {}  # that name, by each name that a file may use
        first_names: dict[int, str] = {}
        for name, tensor in _tensors_of(backbone.layers.state_dict(keep_vars=True)).items():
            first = first_names.setdefault(id(tensor), name)
            self.own[first], self._own_names[_WRAPPERS.sub("", name)] = tensor, first

    def match(self, content: Mapping[Any, Any]) -> tuple[StateDict, StateDict, list[str]]:
        """The file's tensors under the backbone's names, any extras, and the network's prefixes."""
        state, own = self._flattened(content), self.own
        networks = self._by_prefix(state) or {"": self._renamed(state, "")}
        fitting = [prefix for prefix, found in networks.items() if self._fits(found)]
        prefixes = fitting or [max(networks, key=lambda p: len(own.keys() & networks[p].keys()))]
        given, *others = (networks[prefix] for prefix in prefixes)
        if not all(torch.equal(other[name], given[name]) for other in others for name in own):
            places = " and ".join(f"{prefix}*" if prefix else "no prefix" for prefix in fitting)
            raise InputError(
                f"backbone.weights: {self._source} holds several networks that fit, under "
                f"{places}. Save the one that you want in a file of its own."
            )
        placed = {
            n: t for n, t in state.items() if any(self._places(n, p, state) for p in prefixes)
        }
        extra = {
            name: tensor
            for name, tensor in state.items()
            if name not in placed
            and (normalisation.NAME.search(name) or not _repeats(tensor, placed.values()))
        }
        return given, extra, prefixes

    def _flattened(self, content: Mapping[Any, Any]) -> StateDict:
        """A checkpoint's networks, each under its keys.

        Whatever is outside their state dicts, such as settings and scores, is left out.
        """
        dicts, parts = {"": content}, list[StateDict]()
        for depth in range(_DEEPEST):
            parts += [_tensors_of(each, prefix) for prefix, each in dicts.items()]
            if (alike := [part for part in parts if self._by_prefix(part)]) and depth:
                break
            dicts = {
                f"{prefix}{key}.": value
                for prefix, each in dicts.items()
                for key, value in each.items()
                if isinstance(value, Mapping)
            }
        fitting = [part for part in alike if any(map(self._fits, self._by_prefix(part).values()))]
        chosen = fitting or alike or [max(parts, key=len)]
        pairs = ((_WRAPPERS.sub("", name), t) for part in chosen for name, t in part.items())
        return self._one_of_each(pairs)

    def _by_prefix(self, state: StateDict) -> dict[str, StateDict]:
        """The tensors under each prefix, such as `module.`, that has the backbone's first tensor.

        The shortest prefix comes first.
        """
        first = next(iter(self.own), "")
        endings = [name for name, own_name in self._own_names.items() if own_name == first]
        state = {_WRAPPERS.sub("", name): tensor for name, tensor in state.items()}
        prefixes = [n.removesuffix(e) for n in state for e in endings if f".{n}".endswith(f".{e}")]
        return {prefix: self._renamed(state, prefix) for prefix in sorted(prefixes, key=len)}

    def _renamed(self, state: StateDict, prefix: str) -> StateDict:
        """The tensors whose names start with `prefix`, under the names that the backbone uses."""
        names = (name for name in state if name.startswith(prefix))
        return self._one_of_each((self._own_name(n.removeprefix(prefix)), state[n]) for n in names)

    def _own_name(self, name: str) -> str:
        torchvisions = name.replace(".shortcut.", ".downsample.")
        return self._own_names.get(name) or self._own_names.get(torchvisions, name)

    def _one_of_each(self, pairs: Iterable[tuple[str, Tensor]]) -> StateDict:
        state: StateDict = {}
        for name, tensor in pairs:
            if (kept := state.setdefault(name, tensor)) is not tensor and not kept.equal(tensor):
                raise InputError(
                    f"backbone.weights: {self._source} holds two different tensors for {name}. "
                    "Save the network that you want in a file of its own."
                )
        return state

    def _fits(self, found: StateDict) -> bool:
        return all(name in found and found[name].shape == t.shape for name, t in self.own.items())

    def _places(self, name: str, prefix: str, state: StateDict) -> bool:
        """Whether a tensor is the network's under `prefix`, or its head's."""
        if not name.startswith(prefix):
            return _is_head_beside(prefix, name, state)
        short = self._own_name(name.removeprefix(prefix))
        return short in self.own or any(f"{short}.".startswith(f"{n}.") for n in self._unused)


def _tensors_of(state: Mapping[Any, Any], prefix: str = "") -> StateDict:
    """The tensors of a state dict, without BatchNorm's counters, which many files lack."""
    tensors = {f"{prefix}{name}": v for name, v in state.items() if isinstance(v, Tensor)}
    return {name: v for name, v in tensors.items() if not name.endswith("num_batches_tracked")}


def _repeats(tensor: Tensor, others: Iterable[Tensor]) -> bool:
    """Whether a tensor is one of the others under a second name.

    It shares that one's memory, or is a copy of it. Equal constants may be equal by chance.
    """
    return any(
        tensor.is_set_to(other) or (tensor.equal(other) and len(tensor.unique()) > 1)
        for other in others
    )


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
