"""Mixed precision, without a CPU kernel whose gradients are wrong."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def computing_in(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Compute in `dtype` inside the block, while the weights stay in float32."""
    if dtype == torch.float32:
        yield
        return
    guard = _NarrowMapsInFloat32() if device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, dtype), guard:
        yield


class _NarrowMapsInFloat32(TorchFunctionMode):
    """Computes a convolution in float32 if its input is narrower than its stride.

    In bfloat16, torch's CPU kernel returns arbitrary numbers as the weight gradient of such a
    convolution. An ImageNet network meets one on 8 × 8 images.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is not torch.conv2d or not _is_too_narrow(*args, **kwargs):
            return func(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            output = func(*map(_widened, args), **{k: _widened(v) for k, v in kwargs.items()})
        return output.to(torch.get_autocast_dtype("cpu"))


def _is_too_narrow(
    input: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, *others: Any, **named: Any
) -> bool:
    step = stride if isinstance(stride, int) else stride[-1]
    return input.shape[-1] < step and weight.shape[-1] > 1


def _widened(argument: Any) -> Any:
    return argument.float() if isinstance(argument, Tensor) else argument
