"""The input normalisation that a network's state dict may hold."""

import re

from torch import Tensor

from arcl_tune.core.backbones.base import Statistics

_OF_THE_INPUT = r"(?:(?:image|img|input|pixel|data|norm|new)_)?"
NAME = re.compile(rf"normali[sz]|(^|\.){_OF_THE_INPUT}(mean|std|mu|sigma)$", re.IGNORECASE)
_MEAN = re.compile(rf"((?:.*\.)?)({_OF_THE_INPUT})(mean|mu)")
_INPUT_LAYER = re.compile(r"(^|\.)(0|\w*(normali[sz]|preproc|transform)\w*|(input_)?norm)\.$", re.I)


def take_from(extra: dict[str, Tensor], prefixes: list[str], channels: int) -> Statistics | None:
    """Remove the input's mean and std from a file's extra tensors, and return them by channel.

    They are the network's own, which is under `prefixes`, or those of a layer around or before it.
    If they are ambiguous, or are not statistics of pixels in [0, 1], they stay in `extra`.
    """
    pairs = {}
    for name in extra:
        if not (match := _MEAN.fullmatch(name)):
            continue
        layer, kind, word = match.groups()
        partner = layer + kind + {"mean": "std", "mu": "sigma"}[word]
        is_at_input = _INPUT_LAYER.search(layer) or any(p.startswith(layer) for p in prefixes)
        if is_at_input and partner in extra:
            pairs[name, partner] = tuple(_by_channel(extra[n], channels) for n in (name, partner))
    if len(distinct := set(pairs.values())) != 1:
        return None
    mean, std = distinct.pop()
    if not (mean and std and min(std) > 0):
        return None
    for name, partner in pairs:
        del extra[name], extra[partner]
    return mean, std


def _by_channel(values: Tensor, channels: int) -> tuple[float, ...]:
    """One value for each channel, or none if these are not on the scale of pixels."""
    if values.numel() not in (1, channels) or not ((values >= 0) & (values <= 1)).all():
        return ()
    return tuple(values.float().flatten().expand(channels).tolist())
