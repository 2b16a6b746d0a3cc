"""What the device can do, and arithmetic that is the same on every device."""

import math
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.nn import functional

# The CPU's convolutions cache a kernel for each shape, and an evaluation's batches have every size.
# At the stock 1,024 entries these fragment the heap, and a worker grows with each run.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")

_FOR_OLD_MACHINES = "the build of torch and torchvision for CUDA 12.6 (cu126)"
_FOR_NEW_MACHINES = "the build of torch and torchvision for CUDA 13.0 (cu130)"
_OLDEST_CARD_OF_CUDA_13, _NEWEST_CARD_OF_CUDA_12_6 = (7, 5), (9, 0)  # compute capabilities


def has_gpu() -> bool:
    """Whether this process is shown a GPU, even one that torch cannot use."""
    if torch.cuda.is_available() or torch.cuda.device_count():  # the count is the driver's
        return True
    if torch.version.cuda or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    try:  # a build for the CPU counts no cards
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listing.stdout.startswith(b"GPU ")


def device_fault(device: torch.device) -> str | None:
    """Why a device cannot train, and what to install. None if it computes a convolution."""
    try:
        with torch.enable_grad():
            images = torch.ones(2, 8, 4, 4, device=device, requires_grad=True)
            maps = functional.conv2d(images, torch.ones(8, 8, 3, 3, device=device)).flatten(1)
            total = (maps @ maps.T).sum()
            total.backward()
        if math.isclose(total.item(), 4 * 32 * 72**2, rel_tol=0.01):  # Winograd's and FFTs round
            return None
        cause, remedy = "a convolution gives wrong numbers", ""
    except Exception as error:  # torch raises several kinds while it starts CUDA
        cause = str(error).strip().split("\n")[0].split(". ")[0].rstrip(".")
        remedy = _remedy(device, str(error)) if device.type == "cuda" else ""
    name = "GPU" if device.type == "cuda" else "CPU"
    return f"torch {torch.__version__} cannot use the {name}: {cause}. {remedy}".strip()


def _remedy(device: torch.device, error: str) -> str:
    """What to install against an error of CUDA. Empty if the build is not its cause."""
    if not (torch.version.cuda or torch.version.hip):
        return (
            f"Install {_FOR_NEW_MACHINES}. With a driver older than 580, or a card as old as the "
            f"V100, install {_FOR_OLD_MACHINES}."
        )
    if "too old" in error or "insufficient" in error:
        if str(torch.version.cuda).startswith("12."):
            return f"Update the NVIDIA driver to 525 or later, and use {_FOR_OLD_MACHINES}."
        return f"Install {_FOR_OLD_MACHINES}, or update the NVIDIA driver to 580 or later."
    with suppress(RuntimeError):  # CUDA may not have started at all
        card = torch.cuda.get_device_capability(device)
        if card < _OLDEST_CARD_OF_CUDA_13 and torch.version.cuda != "12.6":
            return f"It has no kernels for so old a card. Install {_FOR_OLD_MACHINES}."
        if card > _NEWEST_CARD_OF_CUDA_12_6 and "no kernel image" in error:
            return f"It has no kernels for so new a card. Install {_FOR_NEW_MACHINES} or later."
    return ""


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def describe(device: torch.device) -> str:
    """The kind and the name of a device."""
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.cpu.get_capabilities().get('cpu_name', 'unknown')})"


def reset_peak_memory(device: torch.device) -> None:
    """Release what earlier work has left in a GPU's cache, and start `peak_memory` from there."""
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def peak_memory(device: torch.device) -> float | None:
    """The most MiB that torch has reserved on a GPU. A CPU's figure would include earlier runs."""
    return torch.cuda.max_memory_reserved(device) / 2**20 if device.type == "cuda" else None


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Fix torch's thread count for a while. It changes the order of sums, and so a result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def true_float32() -> Iterator[None]:
    """Compute repeatably for a while: without TF32, and with cuDNN's deterministic kernels.

    torch has an older and a newer switch for TF32, and `cudnn.flags` raises unless they agree.
    """
    backends: Any = torch.backends
    cudnn = backends.cudnn
    newer = (cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
    precisions = [switch.fp32_precision for switch in newer]
    tf32, matmul = cudnn.conv.fp32_precision == "tf32", "highest"
    with suppress(RuntimeError):  # the caller has used the newer switch alone
        matmul = torch.get_float32_matmul_precision()
    kernels = cudnn.deterministic, cudnn.benchmark

    def switch_to(tf32: bool, matmul: str, precisions: list[str]) -> None:
        cudnn.allow_tf32 = tf32
        torch.set_float32_matmul_precision(matmul)
        for switch, precision in zip(newer, precisions, strict=True):
            switch.fp32_precision = precision

    switch_to(False, "highest", ["ieee"] * len(newer))
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        switch_to(tf32, matmul, precisions)
        cudnn.deterministic, cudnn.benchmark = kernels
