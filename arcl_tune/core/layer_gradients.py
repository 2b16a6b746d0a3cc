"""Each example's weight gradient, from one backward pass over the whole batch.

A layer's weight gradient is a product of its input and the gradient at its output, and an example
has its own rows of both. The products are made a block at a time, which stays in the cache.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from arcl_tune.core.batches import Batch

_NUMBERS_IN_A_BLOCK = 2**16  # of one example

ByWeight = Mapping[Tensor, Tensor]
"""For each trained weight, a tensor of its shape."""


@dataclass(frozen=True)
class Block:
    """Each example's gradient in the `part` of one weight."""

    weight: Tensor
    gradients: Tensor  # examples × the part's shape
    part: Callable[[Tensor], Tensor] = lambda whole: whole

    def squared_lengths(self) -> Tensor:
        return torch.linalg.vector_norm(self._rows, dim=1).square()

    def along(self, direction: ByWeight) -> Tensor:
        """Each example's dot product with the direction."""
        return self._rows @ self.part(direction[self.weight]).flatten()

    def products(self, other: Any) -> Tensor:
        """The dot products with another batch's examples, from the same block of that batch."""
        return self._rows @ other._rows.T

    def add_squares_to(self, totals: ByWeight, factors: Tensor) -> None:
        """Add the examples' squared gradients, each times its factor."""
        total = self.part(totals[self.weight])
        total += (factors @ self._rows.square()).view(total.shape)

    @property
    def _rows(self) -> Tensor:
        return self.gradients.reshape(len(self.gradients), -1)


@dataclass(frozen=True)
class OuterBlock:
    """A linear layer's `Block`, whose gradients are outer products that need not be formed."""

    weight: Tensor
    outputs: Tensor
    inputs: Tensor

    def squared_lengths(self) -> Tensor:
        return self.outputs.square().sum(dim=1) * self.inputs.square().sum(dim=1)

    def along(self, direction: ByWeight) -> Tensor:
        return (self.inputs @ direction[self.weight].T * self.outputs).sum(dim=1)

    def products(self, other: Any) -> Tensor:
        return (self.outputs @ other.outputs.T) * (self.inputs @ other.inputs.T)

    def add_squares_to(self, totals: ByWeight, factors: Tensor) -> None:
        totals[self.weight].addmm_(self.outputs.square().T * factors, self.inputs.square())


Blocks = Iterable[Block | OuterBlock]
_Rule = Callable[[Tensor], Blocks]
"""Maps the gradient at a layer's output to the blocks of its weight."""


def by_layer(
    model: Callable[[Tensor], Tensor], weights: list[Tensor], batch: Batch
) -> tuple[Tensor, Blocks] | None:
    """Each example's cross-entropy, and the blocks of its gradient.

    Returns None unless each weight is used exactly once, in a convolution, in BatchNorm in eval
    mode, or in a linear layer on vectors.
    """
    with _Recorder(weights, len(batch)) as recorder:
        logits = model(batch.images.detach().requires_grad_())
    if recorder.unseen or any(call.input._version != call.version for call in recorder.calls):
        return None
    losses = functional.cross_entropy(logits, batch.labels, reduction="none")
    calls = recorder.calls
    sources: list[Any] = [*weights, *(call.output for call in calls)]
    gradients = torch.autograd.grad(losses.sum(), sources, allow_unused=True)
    if any(gradient is not None for gradient in gradients[: len(weights)]):
        return None  # a weight has a use that was not recorded

    def blocks() -> Iterator[Block | OuterBlock]:
        for call, gradient in zip(calls, gradients[len(weights) :], strict=True):
            if gradient is not None and call.rule:
                yield from call.rule(gradient)
            if gradient is not None and call.bias is not None:
                yield Block(call.bias, _over_positions(gradient))

    return losses.detach(), blocks()


class _Call(NamedTuple):
    input: Tensor
    version: int  # of the input, which must not be changed in place
    output: GradientEdge  # which still stands for the output after a change in place
    rule: _Rule | None  # if the weight is trained
    bias: Tensor | None  # if it is trained


class _Recorder(TorchFunctionMode):
    """Notes the calls whose gradients have a rule, and cuts the weights out of their graph."""

    def __init__(self, weights: list[Tensor], examples: int) -> None:
        super().__init__()
        self.unseen, self._examples = set(weights), examples
        self.calls: list[_Call] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _LAYERS or not (layer := _LAYERS[func](*args, **kwargs)):
            return func(*args, **kwargs)
        inputs, weight, bias, rule = layer
        own = self.unseen & {weight, bias}
        if not (own and inputs.requires_grad and len(inputs) == self._examples):
            return func(*args, **kwargs)

        def cut(value: Any) -> Any:
            return value.detach() if isinstance(value, Tensor) and value in own else value

        output = func(*map(cut, args), **{name: cut(value) for name, value in kwargs.items()})
        if output.requires_grad:
            self.unseen -= own
            trained = rule if weight in own else None, bias if bias in own else None
            self.calls.append(_Call(inputs, inputs._version, get_gradient_edge(output), *trained))
        return output


_Layer = tuple[Tensor, Any, Any, _Rule] | None
"""A call's input, weight, bias and rule. The functions below take torch's own arguments."""


def _linear(input: Tensor, weight: Tensor, bias: Any = None) -> _Layer:
    if input.ndim != 2 or weight.ndim != 2:
        return None
    return input, weight, bias, lambda gradient: [OuterBlock(weight, gradient, input.detach())]


def _batch_norm(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> _Layer:
    def rule(gradient: Tensor) -> Blocks:
        normalised = functional.batch_norm(input.detach(), running_mean, running_var, eps=eps)
        return [Block(weight, _over_positions(normalised.mul_(gradient)))]

    return None if training else (input, weight, bias, rule)


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> _Layer:
    def rule(gradient: Tensor) -> Blocks:
        patches = _patches(input.detach(), weight.shape[2:], stride, padding, dilation)
        return _convolution_blocks(weight, patches, gradient, groups)

    return None if isinstance(padding, str) or input.ndim != 4 else (input, weight, bias, rule)


_LAYERS: dict[Any, Callable[..., _Layer]] = {
    functional.linear: _linear,
    functional.batch_norm: _batch_norm,
    functional.conv2d: _convolution,
}


def _patches(
    images: Tensor, kernel: torch.Size, stride: Any, padding: Any, dilation: Any
) -> Tensor:
    """A view of examples × channels × rows × columns × kernel rows × kernel columns."""
    (above, left), (down, across) = (_both_axes(value) for value in (padding, dilation))
    patches = functional.pad(images, (left, left, above, above))
    for axis, size, gap, step in zip(
        (2, 3), kernel, (down, across), _both_axes(stride), strict=True
    ):
        patches = patches.unfold(axis, (size - 1) * gap + 1, step)
    return patches[..., ::down, ::across]


def _both_axes(value: Any) -> tuple[int, int]:
    return _pair(value)[0], _pair(value)[-1]


def _convolution_blocks(weight: Tensor, patches: Tensor, gradient: Tensor, groups: int) -> Blocks:
    """A large layer is cut by the kernel's positions, and then by its output channels."""
    outputs = gradient.unflatten(1, (groups, -1)).flatten(3)  # N × groups × outputs × positions
    patches = patches.unflatten(1, (groups, -1)).movedim(2, -1)  # with the channels last
    is_small = max(patches[0].numel(), weight.numel()) <= _NUMBERS_IN_A_BLOCK
    cuts = ([slice(None)] if is_small else _slices(size, 1) for size in weight.shape[2:])
    for row, column in product(*cuts):
        inputs = patches[..., row, column, :].reshape(*outputs.shape[:2], outputs.shape[3], -1)
        width = max(1, _NUMBERS_IN_A_BLOCK // (groups * inputs.shape[3]))
        for channels in _slices(outputs.shape[2], width):

            def part(whole: Tensor, index: Any = (slice(None), channels, row, column)) -> Tensor:
                return whole.unflatten(0, (groups, -1)).movedim(2, -1)[index]

            yield Block(weight, outputs[:, :, channels] @ inputs, part)


def _slices(length: int, width: int) -> list[slice]:
    return [slice(start, start + width) for start in range(0, length, width)]


def _over_positions(values: Tensor) -> Tensor:
    """The sum for each example and channel."""
    return values.flatten(2).sum(dim=2) if values.ndim > 2 else values
