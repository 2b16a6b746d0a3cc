"""What the step benchmarks time: arcl-tune's training step, and a plain PyTorch loop.

Each takes 32 stream and 32 replayed CIFAR-sized images through PGD-10 and one SGD step on
ResNet-18.
"""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models

from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core import hardware
from arcl_tune.core.data.arrays import ImageSet, numbered_classes
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.trainer import Trainer

BATCH, EPS, ATTACK_STEPS, BETA = 32, 8 / 255, 10, 6
DATA = ImageSet(
    np.random.default_rng(0).integers(256, size=(1000, 32, 32, 3), dtype=np.uint8),
    np.arange(1000) % 10,
)

Rounds = list[dict[str, float]]


class Normalise(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.5) / 0.25


class PlainLoop:
    """With no handicap: its attack takes no weight gradients, and its augmentation is free."""

    def __init__(self, device: torch.device) -> None:
        resnet = models.resnet18(num_classes=10)
        resnet.conv1, resnet.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
        self.model, self.device = nn.Sequential(Normalise(), resnet).to(device), device
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.images = torch.tensor(DATA.images).permute(0, 3, 1, 2).contiguous() / 255
        self.labels = torch.tensor(DATA.labels)

    def __call__(self) -> None:
        rows = torch.randperm(len(self.labels))[: 2 * BATCH]
        x, y = (
            part[rows].to(self.device, non_blocking=True) for part in (self.images, self.labels)
        )
        self.model.eval()
        adversarial = self.attack(x, y)
        self.model.train()
        self.optimiser.zero_grad()
        self.loss(x, adversarial, y).backward()
        self.optimiser.step()

    def attack(self, x: Tensor, y: Tensor) -> Tensor:
        noise = torch.empty_like(x).uniform_(-EPS, EPS)
        return self.pgd(x, noise, lambda logits: functional.cross_entropy(logits, y))

    def loss(self, x: Tensor, adversarial: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.model(adversarial), y)

    def pgd(self, x: Tensor, noise: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        adversarial = (x + noise).clamp(0, 1)
        for _ in range(ATTACK_STEPS):
            logits = self.model(adversarial.requires_grad_())
            (gradient,) = torch.autograd.grad(loss(logits), adversarial)
            adversarial = adversarial.detach() + EPS / 4 * gradient.sign()
            adversarial = adversarial.clamp(x - EPS, x + EPS).clamp(0, 1)
        return adversarial


class PlainTrades(PlainLoop):
    def attack(self, x: Tensor, y: Tensor) -> Tensor:
        with torch.no_grad():
            clean = self.model(x)
        return self.pgd(x, 0.001 * torch.randn_like(x), lambda logits: divergence(clean, logits))

    def loss(self, x: Tensor, adversarial: Tensor, y: Tensor) -> Tensor:
        clean, attacked = self.model(x), self.model(adversarial)
        return functional.cross_entropy(clean, y) + BETA * divergence(clean, attacked)


class TorchattacksLoop(PlainLoop):
    def attack(self, x: Tensor, y: Tensor) -> Tensor:
        import torchattacks

        return torchattacks.PGD(self.model, EPS, EPS / 4, ATTACK_STEPS)(x, y)


def divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    return functional.kl_div(attacked.log_softmax(1), clean.softmax(1), reduction="batchmean")


class OurLoop:
    def __init__(self, device: torch.device, values: Mapping[str, Any]) -> None:
        settings = to_settings(resolve("cifar10", {"train.lr": 0.01, **values}))
        self.trainer = Trainer(settings, Benchmark(DATA, DATA, numbered_classes(10), 5), 0, device)
        self.trainer.memory.offer(np.arange(settings.buffer.size), admitted=None)
        if settings.aflc.enabled:
            self.trainer.robust_loss.v.copy_(torch.linspace(3, 0, 10))
        self.order, self.augmentation = np.random.default_rng(0), torch.Generator(device)

    def __call__(self) -> Tensor:
        rows = self.order.choice(len(DATA.labels), BATCH)
        batch = self.trainer.learner.run.images.batch(rows, self.augmentation)
        with hardware.true_float32():
            return self.trainer.step(batch)


def seconds(work: Callable[[], object], device: torch.device, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (time.perf_counter() - start) / repeats


def alternate(
    loops: Mapping[str, Callable[[], object]], count: int, device: torch.device
) -> Rounds:
    """In turns, forwards and backwards, so that a busy machine slows all alike."""
    names = list(loops)
    return [
        {name: seconds(loops[name], device) for name in (names[::-1] if number % 2 else names)}
        for number in range(count)
    ]


def ratio(rounds: Rounds, above: str, below: str) -> str:
    ratios = [times[above] / times[below] for times in rounds]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.3f}× (quartiles {low:.3f} to {high:.3f})"


def machine(device: torch.device) -> str:
    threads = torch.get_num_threads()
    return f"{hardware.describe(device)}, {threads} thread(s), torch {torch.__version__}"
