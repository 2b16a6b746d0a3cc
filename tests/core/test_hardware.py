"""A GPU that torch cannot use is named with its remedy, and torch's switches are put back."""

import pytest
import torch
from torch.backends import cudnn

from arcl_tune.core import hardware

CUDA = torch.device("cuda")
OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU "
    "driver by downloading and installing a new version from the URL: http://example.com"
)
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for it."


def test_a_sound_device_has_no_fault(device):
    with torch.no_grad():
        assert hardware.device_fault(device) is None


def test_a_convolution_with_wrong_numbers_is_a_fault(device, monkeypatch):
    conv2d = torch.nn.functional.conv2d
    monkeypatch.setattr(torch.nn.functional, "conv2d", lambda *tensors: conv2d(*tensors) + 1)
    assert "wrong numbers" in hardware.device_fault(device)


@pytest.mark.parametrize(
    ("build", "card", "error", "remedy"),
    [
        ("13.0", None, OLD_DRIVER, "(cu126), or update the NVIDIA driver to 580"),
        ("12.6", None, OLD_DRIVER, "Update the NVIDIA driver to 525"),
        ("13.0", (7, 0), NO_KERNEL, "(cu126)"),
        ("12.6", (12, 0), NO_KERNEL, "(cu130)"),
        (None, None, "Torch not compiled with CUDA enabled", "(cu130)"),
        ("13.0", (9, 0), "CUDA error: out of memory", None),
    ],
)
def test_a_fault_names_the_build_to_install(build, card, error, remedy, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError(error)

    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.cuda, "get_device_capability", (lambda _: card) if card else fail)
    fault = hardware.device_fault(CUDA)
    assert error[:25] in fault and "http" not in fault and "\n" not in fault
    assert remedy in fault if remedy else "Install" not in fault


def test_a_card_counts_although_torch_cannot_use_it(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert hardware.has_gpu()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert not hardware.has_gpu()
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla T4'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert hardware.has_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not hardware.has_gpu()


def switches():
    newer = (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)
    return (
        [switch.fp32_precision == "tf32" for switch in newer],
        cudnn.deterministic,
        cudnn.benchmark,
    )


@pytest.mark.parametrize("user", ["default", "older switches", "newer switches"])
def test_plugins_can_use_cudnns_flags_and_the_callers_switches_return(user):
    with hardware.true_float32() if user != "default" else torch.no_grad():  # undoes the user's
        if user == "older switches":
            cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark = True, False, True
            torch.set_float32_matmul_precision("medium")
        if user == "newer switches":
            cudnn.conv.fp32_precision = torch.backends.cuda.matmul.fp32_precision = "tf32"
        before = switches()
        with hardware.true_float32():
            with cudnn.flags(enabled=False):
                assert not torch.backends.cuda.matmul.allow_tf32
            assert switches() == ([False] * 3, True, False)
        assert switches() == before
        if user != "newer switches":
            assert cudnn.allow_tf32
            expected = "highest" if user == "default" else "medium"
            assert torch.get_float32_matmul_precision() == expected
