"""Compare bfloat16 with float32 on one network: whether they agree, and how fast each is."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from arcl_tune.config.backbones import BackboneSettings
from arcl_tune.config.precision import LEAST_SPEED_UP, PrecisionCheck, Workload, speed_up
from arcl_tune.config.training import Precision
from arcl_tune.core import hardware
from arcl_tune.core.backbones import build_backbone
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.backbones.fast_paths import mixture_of, relative_error, with_drawn_statistics
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.core.operations import operations
from arcl_tune.core.rng import RngStreams

_DTYPES: dict[Precision, torch.dtype] = {"float32": torch.float32, "bfloat16": torch.bfloat16}

# Rounding tips some ReLUs, which alone moves a deep network's gradients by up to a half. One
# convolution, given the same numbers in both precisions, can be held to far less.
_MOST_ERROR = {
    "features": 0.25,
    "input gradients": 0.75,
    "weight gradients": 0.75,
    "gradients of a convolution": 0.1,
}
_COMPARED_IMAGES = 8

_CPU_BYTES = 2**27  # for the activations of the timed batch, which bounds its time as well
_GPU_SHARE = 1 / 16  # the same, of the card's memory
_LEAST_SECONDS, _MOST_SECONDS = 0.3, 3.0  # of timing, after a first round that also warms up
_CLEAR = 1.3  # a speed-up that is not so many times off the threshold is timed for longer


def check_precision(
    backbone: BackboneSettings,
    pixels: np.ndarray,
    attack_steps: int,
    device: torch.device,
    earlier: Iterable[PrecisionCheck] = (),
) -> PrecisionCheck:
    """Check a backbone on a batch of N × H × W × C bytes. No random generator changes.

    If an `earlier` check has timed the same workload, its times are taken in place of new ones.
    """
    shape, batch_size = ImageShape(*pixels.shape[1:]), len(pixels)
    with (
        RngStreams(0, device).as_torch_default("precision"),
        hardware.cpu_threads(1),
        hardware.true_float32(),
    ):
        network = _network(backbone, shape, _as_images(pixels[:_COMPARED_IMAGES]))
        workload = Workload(
            backbone=backbone.name,
            image=shape,
            batch_size=batch_size,
            attack_steps=attack_steps,
            device=hardware.describe(device),
            multiply_adds=multiply_adds(network, shape),
        )
        check = PrecisionCheck(workload=workload)
        if not hardware.has_fast_bfloat16(device):
            return check.model_copy(update={"fault": "is not supported natively"})
        known = [each.seconds for each in earlier if each.workload == workload and each.seconds]
        try:
            images = _as_images(pixels[: _batch_that_fits(network, shape, device)]).to(device)
            errors = _errors(network.to(device), images[:_COMPARED_IMAGES])
            check.errors = {part: error for part, error in errors.items() if math.isfinite(error)}
            check.fault = _disagreement(errors)
            if not check.fault:
                timing = partial(_step_seconds, network, images, batch_size, attack_steps)
                check.seconds = known[0] if known else timing()
        except (torch.OutOfMemoryError, MemoryError):
            raise  # another program may hold the memory, which must not decide the precision
        except Exception as error:  # a user's network can raise nearly anything
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            check.fault = f"could not be checked ({type(error).__name__}: {cause})"
    return check


@torch.enable_grad()  # or attention would take a fused path, which is not counted
def multiply_adds(network: Network, shape: Sequence[int]) -> int:
    """The multiply-adds of the backbone's convolutions and products, for one H × W × C image."""
    images = torch.zeros(1, *shape, requires_grad=True).permute(0, 3, 1, 2)
    with network.evaluating():
        return operations(lambda: network.features(images)) // 2


def _as_images(pixels: np.ndarray) -> Tensor:
    return torch.tensor(pixels).permute(0, 3, 1, 2).float() / 255


def _network(settings: BackboneSettings, shape: ImageShape, images: Tensor) -> Network:
    """The backbone behind its normalisation, in eval mode and as if it had been trained."""
    std, mean = torch.std_mean(images, dim=(0, 2, 3), correction=0)
    statistics = mean.tolist(), std.clamp(min=1 / 255).tolist()
    network = Network(build_backbone(settings, shape), nn.Identity(), statistics).eval()
    network.backbone = with_drawn_statistics(network.backbone, network.normalise(images[:2]))
    return network


def _batch_that_fits(network: Network, shape: ImageShape, device: torch.device) -> int:
    """How many images may be timed at once, from what a backward pass keeps of each."""

    def kept_bytes(count: int) -> int:
        images = torch.zeros(count, shape.channels, shape.height, shape.width, requires_grad=True)
        sizes: list[int] = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), bool):  # type: ignore[arg-type]
            network(images)
        return sum(sizes)

    room: float = _CPU_BYTES
    if device.type == "cuda":
        room = _GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
    return max(2, int(room / max(1, kept_bytes(2) - kept_bytes(1))))


def _errors(network: Network, images: Tensor) -> dict[str, float]:
    """The errors of an attack's pass and of a training pass, in eval mode.

    On a batch's own statistics, an untrained deep network would magnify any rounding.
    """
    attacks = (_attack_pass(FrozenNetwork(network, dtype), images) for dtype in _DTYPES.values())
    (features, gradient), (rounded_features, rounded_gradient) = attacks
    exact = _training_pass(network, torch.float32, images)
    with _ConvolutionCheck() as convolutions:
        rounded = _training_pass(network, torch.bfloat16, images)
    weights = (torch.cat([w.flatten() for w in each]) for each in (rounded, exact))
    return {
        "features": relative_error(rounded_features, features),
        "input gradients": relative_error(rounded_gradient, gradient),
        "weight gradients": relative_error(*weights) if exact else 0,
        "gradients of a convolution": float(np.max(convolutions.errors, initial=0)),
    }


class _ConvolutionCheck(TorchDispatchMode):
    """Repeats each convolution's backward pass in float32, and notes the errors."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: list[float] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten.convolution_backward.default:
            exact = func(*(each.float() for each in args[:3]), *args[3:])
            gradients = zip(result[:2], exact, args[-1], strict=False)  # of the input and weight
            self.errors += [relative_error(a, b) for a, b, is_wanted in gradients if is_wanted]
        return result


def _disagreement(errors: dict[str, float]) -> str | None:
    for part, error in errors.items():
        if not math.isfinite(error):
            return f"gives {part} that are not finite"
        if error > _MOST_ERROR[part]:
            return f"gives {part} that differ from float32's by {error:.0%}"
    return None


@torch.enable_grad()
def _attack_pass(frozen: FrozenNetwork, images: Tensor) -> tuple[Tensor, Tensor]:
    """The features, and their gradient in the images."""
    images = images.detach().requires_grad_()
    features = frozen.features(images)
    return features, torch.autograd.grad(mixture_of(features), images)[0]


@torch.enable_grad()
def _training_pass(network: Network, dtype: torch.dtype, images: Tensor) -> list[Tensor]:
    """The gradients of the weights. A frozen backbone has none."""
    network.compute_dtype = dtype
    network.zero_grad()
    if (loss := mixture_of(network.features(images))).requires_grad:
        loss.backward()
    return [w.grad for w in network.parameters() if w.grad is not None]


def _step_seconds(
    network: Network, images: Tensor, batch_size: int, attack_steps: int
) -> dict[Precision, float]:
    """The time of a step's passes in each precision, scaled from these images to the batch.

    The precisions take turns, and each pass counts with its best time, since load only adds time.
    """
    passes: dict[tuple[Precision, int], tuple[Callable[[], object], int]] = {}
    for name, dtype in _DTYPES.items():
        passes[name, 0] = partial(_training_pass, network, dtype, images), 1
        if attack_steps:
            frozen = FrozenNetwork(network, dtype)
            passes[name, 1] = partial(_attack_pass, frozen, images), attack_steps
    network.train()
    best = {key: _seconds(work, images.device) for key, (work, _) in passes.items()}
    start = _clock(images.device)
    while True:
        seconds: dict[Precision, float] = dict.fromkeys(_DTYPES, 0)
        for key, (work, count) in passes.items():
            best[key] = min(best[key], _seconds(work, images.device))
            seconds[key[0]] += count * best[key] * batch_size / len(images)
        is_close = 1 / _CLEAR < speed_up([seconds]) / LEAST_SPEED_UP < _CLEAR
        if _clock(images.device) - start >= (_MOST_SECONDS if is_close else _LEAST_SECONDS):
            return seconds


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The time of a call. On a CPU, that is the thread's own time, without any wait for a core."""
    start = _clock(device)
    work()
    return _clock(device) - start


def _clock(device: torch.device) -> float:
    if device.type != "cuda":
        return time.thread_time()
    torch.cuda.synchronize(device)
    return time.perf_counter()
