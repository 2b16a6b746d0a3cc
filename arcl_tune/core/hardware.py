"""What the device can do, and arithmetic that is the same on every device."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# The CPU's convolutions cache a kernel for each shape, and an evaluation's batches have every size.
# At the stock 1,024 entries these fragment the heap, and a worker grows with each run.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")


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
    """Switch off TF32, which recent GPUs otherwise use for float32 convolutions."""
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
