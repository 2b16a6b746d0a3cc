"""Convolutions and attention in bfloat16 on a CPU."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from arcl_tune.core.precision import computing_in, sound_kernels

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


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("size", [(8, 8), (7, 10), (9, 7)])
@pytest.mark.parametrize(
    "conv",
    [
        nn.Conv2d(3, 8, 7, 2, 3),
        nn.Conv2d(3, 8, (4, 6), 2, (0, 1), bias=False),
        nn.Conv2d(3, 8, 5, 2, "valid"),
        nn.Conv2d(3, 8, 5, 2, 4, dilation=2),
        nn.Conv2d(3, 3, 3, 2, 1, groups=3),
        nn.Conv2d(3, 6, 2, 2, groups=3, dilation=2),
    ],
    ids=str,
)
def test_a_detour_is_the_same_convolution_in_the_same_layout(conv, size, layout):
    maps = torch.randn(2, 3, *size, dtype=torch.double).to(memory_format=layout).requires_grad_()
    expected = conv.double()(maps)
    with sound_kernels(torch.bfloat16, CPU):
        output = conv(maps)
    assert output.is_contiguous(memory_format=layout)
    found, wanted = (
        (each, *torch.autograd.grad(each.square().sum(), (maps, conv.weight)))
        for each in (output, expected)
    )
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 2, "groups": 2}, {"padding": 2}, {"padding": 2, "dilation": 2}],
    ids=str,
)
def test_a_frozen_convolution_of_one_pixel_is_the_same(options):
    conv = nn.Conv2d(4, 6, 3, **{"padding": 1} | options).double().requires_grad_(False)
    maps = torch.randn(2, 4, 1, 1, dtype=torch.double)
    with sound_kernels(torch.bfloat16, CPU):
        output = conv(maps)
    torch.testing.assert_close(output, conv(maps))


def test_detours_give_per_example_gradients():
    model = nn.Sequential(nn.Conv2d(3, 4, 7, 2, 3), nn.Conv2d(4, 4, 3, 2, 1, groups=4))
    images, weights = torch.randn(3, 8, 8, 3).permute(0, 3, 1, 2), dict(model.named_parameters())

    def loss(weights, image):
        with computing_in(torch.bfloat16, CPU):
            batch = image.permute(1, 2, 0)[None].permute(0, 3, 1, 2)
            return torch.func.functional_call(model, weights, batch).float().square().sum()

    found = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, images)["0.weight"]
    (expected,) = torch.autograd.grad(model(images[1:2]).square().sum(), model[0].weight)
    assert (found[1] - expected).norm() < 0.05 * expected.norm()


def test_attention_is_that_of_float32_with_its_mask():
    tokens, mask = torch.randn(2, 2, 5, 4).bfloat16(), torch.ones(5, 5).tril().bool()
    expected = functional.scaled_dot_product_attention(*[tokens.float()] * 3, attn_mask=mask)
    with sound_kernels(torch.bfloat16, CPU):
        output = functional.scaled_dot_product_attention(*[tokens] * 3, attn_mask=mask)
    assert torch.equal(output, expected.bfloat16())
