"""Time an ER+AT step of arcl-tune against a plain float32 PyTorch loop, in one run.

Both take 32 stream and 32 replayed CIFAR-sized images through augmentation, PGD-10 and one SGD
step on ResNet-18. Steps alternate, so that a busy machine slows both alike. Needs only the core's
dependencies:

    python -m benchmarks.training_step [--steps 15] [--threads 1] [--device cpu]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models, transforms

from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core import hardware
from arcl_tune.core.batches import DeviceImages
from arcl_tune.core.data.arrays import ImageSet, numbered_classes
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.training import Training

BATCH, EPS, ATTACK_STEPS, WARM_UP_STEPS = 32, 8 / 255, 10, 2


def plain_step(data: ImageSet, device: torch.device) -> Callable[[], object]:
    """The usual loop, with no handicap: its attack computes no weight gradients either."""
    resnet = models.resnet18(num_classes=10)
    resnet.conv1, resnet.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    model = nn.Sequential(Normalise(), resnet)
    model.to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    augment = transforms.Compose([transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()])
    images = torch.tensor(data.images).permute(0, 3, 1, 2).contiguous() / 255
    labels = torch.tensor(data.labels)

    def step() -> None:
        rows = torch.randperm(len(labels))[: 2 * BATCH]
        x = torch.stack([augment(image) for image in images[rows]]).to(device)
        y = labels[rows].to(device)
        model.eval()
        adversarial = (x + torch.empty_like(x).uniform_(-EPS, EPS)).clamp(0, 1)
        for _ in range(ATTACK_STEPS):
            loss = functional.cross_entropy(model(adversarial.requires_grad_()), y)
            (gradient,) = torch.autograd.grad(loss, adversarial)
            adversarial = adversarial.detach() + EPS / 4 * gradient.sign()
            adversarial = adversarial.clamp(x - EPS, x + EPS).clamp(0, 1)
        model.train()
        optimiser.zero_grad()
        functional.cross_entropy(model(adversarial), y).backward()
        optimiser.step()

    return step


class Normalise(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.5) / 0.25


def tuned_step(data: ImageSet, device: torch.device, precision: str) -> Callable[[], object]:
    settings = to_settings(resolve("cifar10", {"train.precision": precision}))
    training = Training(settings, Benchmark(data, data, numbered_classes(10), 5), 0, device)
    training.memory.offer(np.arange(settings.buffer.size), admitted=None)
    images = DeviceImages(data, device, settings.data.augment)
    order, augmentation = np.random.default_rng(0), torch.Generator(device)

    def step() -> None:
        with hardware.true_float32():
            training.step(images.batch(order.choice(len(data.labels), BATCH), augmentation))

    return step


def seconds(step: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    step()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    device = options.device
    pixels = np.random.default_rng(0).integers(256, size=(1000, 32, 32, 3), dtype=np.uint8)
    data = ImageSet(pixels, np.arange(1000) % 10)

    steps = {"plain float32": plain_step(data, device)}
    for precision in ["float32"] + ["bfloat16"] * hardware.has_fast_bfloat16(device):
        steps[f"arcl-tune {precision}"] = tuned_step(data, device, precision)
    rounds = [
        {name: seconds(step, device) for name, step in steps.items()}
        for _ in range(WARM_UP_STEPS + options.steps)
    ][WARM_UP_STEPS:]

    print(f"{hardware.describe(device)}, {options.threads} thread(s), torch {torch.__version__}")
    print(f"{'':20} {'s/step':>7}  speed-up: median (range) of {options.steps} rounds")
    for name in steps:
        ratios = [times["plain float32"] / times[name] for times in rounds]
        print(
            f"{name:20} {statistics.median(times[name] for times in rounds):7.3f}  "
            f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
