"""The torch calls that a model makes, which are all that a CUDA graph keeps of its Python code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


def torch_calls(model: Callable[[Tensor], Tensor], images: Tensor) -> list[object]:
    """Each call of a forward pass with its arguments, but without the values on the device.

    Two passes with equal calls launch the same kernels. Nothing here waits for a GPU.
    """
    with torch.no_grad(), _Listener(images) as listener:
        model(images)
    return listener.calls


class _Listener(TorchFunctionMode):
    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.calls: list[object] = []
        self._device = images.device
        self._made = {id(images): (0, images)}  # kept alive, so that their ids stay unique

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.calls.append((func, *map(self._name, tree_leaves((args, kwargs)))))
        result = func(*args, **(kwargs or {}))
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                self._made.setdefault(id(leaf), (len(self._made), leaf))
        return result

    def _name(self, argument: Any) -> object:
        if not isinstance(argument, Tensor):
            return repr(argument)
        if argument.device != self._device:  # a graph freezes a number on the host
            return argument.tolist()
        return self._made[id(argument)][0] if id(argument) in self._made else argument.data_ptr()
