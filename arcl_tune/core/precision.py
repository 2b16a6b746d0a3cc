"""Mixed precision, without the CPU kernels that are wrong or slow in bfloat16."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

_STEM_CHANNELS, _STEM_KERNEL = 4, 5  # at most, and at least


@contextmanager
def computing_in(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Compute in `dtype` inside the block, while the weights stay in float32."""
    if dtype == torch.float32:
        yield
        return
    with torch.autocast(device.type, dtype), sound_kernels(dtype, device):
        yield


def sound_kernels(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    """A context in which the CPU avoids the kernels that are wrong or slow in `dtype`."""
    return _Detours() if device.type == "cpu" and dtype != torch.float32 else nullcontext()


class _Detours(TorchFunctionMode):
    """Computes attention and a few kinds of convolution by other, equivalent means."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d:
            return _convolve(*args, **kwargs)
        if func is functional.scaled_dot_product_attention:  # whose gradient is slower in bfloat16
            return _in_float32(func, *args, **kwargs)
        return func(*args, **kwargs)


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.conv2d`, around its waste on single pixels and three faults in strided gradients."""
    # On a single pixel, all of a padded 3 × 3 kernel but its centre meets zeros.
    is_on_a_pixel = input.shape[-2:] == (1, 1) and weight.shape[2:] == (3, 3)
    if is_on_a_pixel and _pair(padding) == _pair(dilation) and not weight.requires_grad:
        return torch.conv2d(input, weight[..., 1:2, 1:2], bias, groups=groups)
    arguments = input, weight, bias, stride, padding, dilation, groups
    steps = _pair(stride)
    if steps[-1] == 1 or weight.shape[-1] == 1:
        return torch.conv2d(*arguments)
    # On an input narrower than the stride, the weight gradient is arbitrary numbers. An ImageNet
    # network meets one on 8 × 8 images.
    if input.shape[-1] < steps[-1] and torch.is_autocast_enabled("cpu"):
        return _in_float32(torch.conv2d, *arguments)
    if steps != (2, 2) or input.ndim != 4 or input.stride(1) != 1:  # only channels-last gains
        return torch.conv2d(*arguments)
    if groups > 1 and weight.shape[1] == 1:  # depthwise, which is far faster without a stride
        maps = torch.conv2d(input, weight, bias, 1, padding, dilation, groups)
        return maps[..., ::2, ::2].clone()
    is_plain = groups == 1 and _pair(dilation) == (1, 1) and not isinstance(padding, str)
    if is_plain and input.shape[1] <= _STEM_CHANNELS and weight.shape[-1] >= _STEM_KERNEL:
        rows, columns = _pair(padding)[0], _pair(padding)[-1]
        return _convolve_blocks(functional.pad(input, (columns, columns, rows, rows)), weight, bias)
    return torch.conv2d(*arguments)


def _convolve_blocks(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A convolution of stride 2 as one of stride 1, on four times as many channels.

    An image's three channels would leave most of each vector instruction empty.
    """
    (height, width), (rows, columns) = images.shape[2:], weight.shape[2:]
    # Zeros make the kernel's sides even, and the images' sides as long as that kernel reaches.
    spare = (0, columns % 2 - (width - columns) % 2, 0, rows % 2 - (height - rows) % 2)
    weight = functional.pad(weight, (0, columns % 2, 0, rows % 2))
    return torch.conv2d(_as_blocks(functional.pad(images, spare)), _as_blocks(weight), bias)


def _as_blocks(maps: Tensor) -> Tensor:
    """Each block of 2 × 2 pixels as one pixel, in channels-last."""
    count, channels, height, width = maps.shape
    pairs = maps.permute(0, 2, 3, 1).reshape(count, height // 2, 2, width // 2, 2 * channels)
    return pairs.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


def _in_float32(func: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Call a function in float32, and round its result as the plain call would."""
    is_cast = torch.is_autocast_enabled("cpu")
    with torch.autocast("cpu", enabled=False):
        output = func(*map(_widened, args), **{k: _widened(v) for k, v in kwargs.items()})
    first = args[0] if args else kwargs["query"]
    return output.to(torch.get_autocast_dtype("cpu") if is_cast else first.dtype)


def _widened(argument: Any) -> Any:
    is_float = isinstance(argument, Tensor) and argument.is_floating_point()
    return argument.float() if is_float else argument
