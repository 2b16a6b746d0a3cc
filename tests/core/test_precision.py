"""Convolutions in bfloat16 on a CPU."""

import pytest
import torch
from torch import nn

from arcl_tune.core.precision import computing_in

CPU = torch.device("cpu")


@pytest.mark.parametrize(("kernel", "stride", "side"), [(3, 2, 1), (7, 4, 3)])
def test_the_weight_gradient_on_a_narrow_map_is_that_of_float32(kernel, stride, side):
    conv, maps = nn.Conv2d(64, 128, kernel, stride, kernel // 2), torch.randn(20, 64, side, side)
    (expected,) = torch.autograd.grad(conv(maps).sum(), conv.weight)
    with computing_in(torch.bfloat16, CPU):
        output = conv(maps)
    assert output.dtype == torch.bfloat16
    assert torch.equal(torch.autograd.grad(output.float().sum(), conv.weight)[0], expected)


def test_other_convolutions_compute_as_under_autocast():
    conv, maps = nn.Conv2d(8, 8, 3, 2, 1), torch.randn(4, 8, 2, 2)
    with computing_in(torch.bfloat16, CPU):
        output = conv(maps)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(output, conv(maps))
