"""Folding BatchNorm into the convolution before it, and finding where that is possible."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

Pair = tuple[str, str]
"""The names of a convolution and of the BatchNorm that alone reads its output."""

_TRACED_BATCHES = (1, 1024)  # a network may treat one image, or many, in a way of its own
_NORM_TENSORS = ("running_mean", "running_var", "weight", "bias")


class Fold:
    """One pair of `source`, which `twin`, a copy of it, computes from now on as a convolution."""

    def __init__(self, source: nn.Module, twin: nn.Module, pair: Pair) -> None:
        self._conv: Any = source.get_submodule(pair[0])
        self._norm: Any = source.get_submodule(pair[1])
        self._folded: Any = twin.get_submodule(pair[0])
        self._folded.bias = nn.Parameter(torch.empty_like(self._norm.get_buffer("running_mean")))
        skipped: Any = twin.get_submodule(pair[1])
        del skipped.running_mean
        skipped.running_mean = _AlreadyApplied()

    @property
    def sources(self) -> list[Tensor | None]:
        """The source's tensors that the twin reads only through this fold."""
        of_norm = (getattr(self._norm, name) for name in _NORM_TENSORS)
        return [self._conv.weight, self._conv.bias, *of_norm]

    @torch.no_grad()
    def refresh(self) -> None:
        """Take over the source's present weights and statistics."""
        conv, norm = self._conv, self._norm
        scale = torch.rsqrt(norm.running_var + norm.eps)
        scale = scale if norm.weight is None else norm.weight * scale
        mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
        self._folded.weight.copy_(conv.weight * scale[:, None, None, None])
        self._folded.bias.copy_(-mean * scale if norm.bias is None else norm.bias - mean * scale)


def folds_in(source: nn.Module, twin: nn.Module, pairs: Sequence[Pair]) -> list[Fold]:
    """Fold the pairs in `twin`, except where a method has since parametrised the convolution."""
    plain = (pair for pair in pairs if _has_plain_weights(source.get_submodule(pair[0])))
    return [Fold(source, twin, pair) for pair in plain]


class _AlreadyApplied:
    """A running mean that makes `functional.batch_norm` return its input.

    The layer stays in place, with its hooks and whatever else it does, such as an activation.
    """

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is functional.batch_norm else NotImplemented


def foldable_pairs(backbone: nn.Module, image: Sequence[int]) -> list[Pair]:
    """The pairs that a pass in eval mode shows, on images of C × H × W.

    The pass is on the meta device, whose tensors have no values. It therefore raises if the
    backbone's path depends on them, and then no one pass could show how its layers are wired.
    """
    empty = {id(w): nn.Parameter(w.to("meta"), requires_grad=False) for w in backbone.parameters()}
    twin, trace = copy.deepcopy(backbone, empty).to("meta").eval(), _Trace()
    for count in _TRACED_BATCHES:
        images = torch.empty(count, *image, device="meta")
        with torch.no_grad(), trace:
            outputs = twin(images)
        trace.add(_Call(None, (outputs,), {}, None))
    if any(_was_left_out(layer, trace) for layer in twin.modules()):
        return []  # it may be for another task or another kind of input, and be wired in later
    return list(_pairs_in(twin, trace))


def _has_plain_weights(conv: nn.Module) -> bool:
    """Whether the layer holds its weight and bias, and does not compute them."""
    own = dict(conv.named_parameters(recurse=False))
    return "weight" in own and (conv.bias is None or "bias" in own)


@dataclass(frozen=True, eq=False)
class _Call:
    """One call of a torch function. It keeps its tensors alive, so that their ids stay unique."""

    function: Callable[..., Any] | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class _Trace(TorchFunctionMode):
    """Notes which calls read each tensor. To ask for its shape or type is not to read it."""

    def __init__(self) -> None:
        super().__init__()
        self._readers: dict[int, list[_Call]] = defaultdict(list)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, int | torch.Size | torch.dtype | torch.device):
            self.add(_Call(func, args, kwargs or {}, result))
        return result

    def add(self, call: _Call) -> None:
        for argument in tree_leaves((call.args, call.kwargs)):
            if isinstance(argument, Tensor):
                self._readers[id(argument)].append(call)

    def readers(self, tensor: Tensor) -> list[_Call]:
        return self._readers[id(tensor)]


def _was_left_out(layer: nn.Module, trace: _Trace) -> bool:
    """Whether this is a convolution or a BatchNorm of which no tensor was read."""
    if not isinstance(layer, nn.Conv2d | _BatchNorm):
        return False
    tensors = [*layer.parameters(), *layer.buffers()]
    return bool(tensors) and not any(map(trace.readers, tensors))


def _pairs_in(module: nn.Module, trace: _Trace) -> Iterator[Pair]:
    norms = {
        id(layer.running_mean): (name, layer)
        for name, layer in module.named_modules()
        if isinstance(layer, _BatchNorm) and layer.running_mean is not None
    }
    for name, conv in module.named_modules():
        if not isinstance(conv, nn.Conv2d) or not (convolutions := _convolutions(conv, trace)):
            continue
        readers = [trace.readers(call.result) for call in convolutions]
        if any([call.function for call in each] != [functional.batch_norm] for each in readers):
            continue
        calls = [call for (call,) in readers]
        norm_name, norm = norms.get(id(calls[0].args[1]), ("", None))
        if norm is not None and _are_all_calls_of(norm, calls, trace):
            yield name, norm_name


def _convolutions(conv: nn.Conv2d, trace: _Trace) -> list[_Call]:
    """The layer's convolutions, if they take its weights as they are and nothing else does."""
    if not _has_plain_weights(conv):
        return []
    calls = trace.readers(conv.weight)
    for call in calls:
        given = [id(argument) for argument in call.args[1:3]]
        if call.function is not torch.conv2d or given != [id(conv.weight), id(conv.bias)]:
            return []
    return calls if conv.bias is None or trace.readers(conv.bias) == calls else []


def _are_all_calls_of(norm: _BatchNorm, calls: list[_Call], trace: _Trace) -> bool:
    """Whether these calls apply the layer's running statistics, and nothing else reads those."""
    own = [getattr(norm, name) for name in _NORM_TENSORS]
    for call in calls:
        given = (*call.args[1:], call.kwargs["weight"], call.kwargs["bias"])
        if list(map(id, given)) != list(map(id, own)):
            return False
        if call.kwargs["training"] or call.kwargs["eps"] != norm.eps:
            return False
    return all(set(trace.readers(tensor)) == set(calls) for tensor in own if tensor is not None)
