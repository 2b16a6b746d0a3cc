"""The two training loops that the benchmarks compare, and the means to time them.

One is arcl-tune's Trainer and the other is plain PyTorch. By default, a step of either takes 32 new
and 32 replayed images of CIFAR's size through PGD-10 and one SGD step on ResNet-18.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.precision import PrecisionEvidence, attack_steps, images_in_a_step
from arcl_tune.config.resolve import resolve
from arcl_tune.config.settings import Settings
from arcl_tune.core import hardware
from arcl_tune.core.backbones.base import ImageShape
from arcl_tune.core.data.arrays import ImageSet, numbered_classes
from arcl_tune.core.data.benchmark import Benchmark, load_benchmark
from arcl_tune.core.precision_check import check_precision
from arcl_tune.core.trainer import Trainer
from benchmarks.plugin_backbones import resnet18

EPS, BETA = 8 / 255, 6
CLASSES, TASKS = 10, 5
CPU = torch.device("cpu")

Rounds = list[dict[str, float]]
"""For each round of timing, the seconds that each loop took."""


@dataclass(frozen=True)
class StepOptions:
    """The device and the size of a training step."""

    device: torch.device
    batch: int
    attack_steps: int

    @staticmethod
    def add_to(parser: argparse.ArgumentParser, device: str = "cpu") -> None:
        parser.add_argument("--device", type=torch.device, default=device)
        parser.add_argument("--batch", type=int, default=32, help="new images in a step")
        parser.add_argument("--attack-steps", type=int, default=10)

    @classmethod
    def of(cls, options: argparse.Namespace) -> "StepOptions":
        return cls(options.device, options.batch, options.attack_steps)

    @property
    def fastest_precision(self) -> str:
        return "bfloat16" if hardware.has_fast_bfloat16(self.device) else "float32"


def random_images(count: int, in_first_task: int) -> ImageSet:
    """Noise in CIFAR's shape. The classes of the later tasks share the remaining images evenly."""
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    first, later = np.split(np.arange(CLASSES), [CLASSES // TASKS])
    labels = [np.resize(first, in_first_task), np.resize(later, count - in_first_task)]
    return ImageSet(pixels, np.concatenate(labels))


class Normalise(nn.Module):
    """The plain loop's input normalisation."""

    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.5) / 0.25


class PlainLoop:
    """ER+AT in plain float32 PyTorch. Each call is one step.

    To keep the comparison fair, its attack takes no weight gradients and it does not augment.
    """

    def __init__(self, size: StepOptions, classifier: nn.Module | None = None) -> None:
        if classifier is None:
            classifier = nn.Sequential(resnet18(ImageShape(32, 32, 3)), nn.Linear(512, CLASSES))
        self.model, self.size = nn.Sequential(Normalise(), classifier).to(size.device), size
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=0.01)
        data = random_images(1000, size.batch)
        self.images = torch.tensor(data.images).permute(0, 3, 1, 2).contiguous() / 255
        self.labels = torch.tensor(data.labels)

    def __call__(self) -> None:
        rows = torch.randperm(len(self.labels))[: 2 * self.size.batch]
        x, y = (
            part[rows].to(self.size.device, non_blocking=True)
            for part in (self.images, self.labels)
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
        for _ in range(self.size.attack_steps):
            logits = self.model(adversarial.requires_grad_())
            (gradient,) = torch.autograd.grad(loss(logits), adversarial)
            adversarial = adversarial.detach() + EPS / 4 * gradient.sign()
            adversarial = adversarial.clamp(x - EPS, x + EPS).clamp(0, 1)
        return adversarial


class PlainTrades(PlainLoop):
    """ER+TRADES in plain float32 PyTorch."""

    def attack(self, x: Tensor, y: Tensor) -> Tensor:
        with torch.no_grad():
            clean = self.model(x)
        return self.pgd(x, 0.001 * torch.randn_like(x), lambda logits: divergence(clean, logits))

    def loss(self, x: Tensor, adversarial: Tensor, y: Tensor) -> Tensor:
        clean, attacked = self.model(x), self.model(adversarial)
        return functional.cross_entropy(clean, y) + BETA * divergence(clean, attacked)


class TorchattacksLoop(PlainLoop):
    """The plain loop with the PGD of the torchattacks package."""

    def attack(self, x: Tensor, y: Tensor) -> Tensor:
        import torchattacks

        return torchattacks.PGD(self.model, EPS, EPS / 4, self.size.attack_steps)(x, y)


def divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    return functional.kl_div(attacked.log_softmax(1), clean.softmax(1), reduction="batchmean")


class TrainerLoop:
    """arcl-tune's Trainer on the cifar10 preset, with a full buffer. Each call is one step."""

    def __init__(
        self, size: StepOptions, values: Values, train_images: int = 1000, scored_images: int = 1000
    ) -> None:
        sizes = {"train.batch_size": size.batch, "threat.train_steps": size.attack_steps}
        values = resolve("cifar10", {"train.lr": 0.01} | sizes | values)
        parts = (random_images(count, size.batch) for count in (train_images, scored_images))
        data = Benchmark(*parts, numbered_classes(CLASSES), TASKS)
        if values["train.precision"] == "auto":
            values["train.precision"] = auto_precision(to_settings(values), data, size.device)
        settings = to_settings(values)
        self.trainer = Trainer(settings, data, 0, size.device)
        # The first task is one batch long, so this sets up every component for the cost of a step.
        self.trainer.train_epoch()
        self.trainer.memory.offer(np.arange(settings.buffer.size), admitted=None)
        self.augmentation = torch.Generator(size.device)

    def __call__(self) -> Tensor:
        """Not `train_epoch`, which ends with a wait for the GPU that a real step does not have."""
        run = self.trainer.learner.run
        with hardware.true_float32():
            return self.trainer.step(run.images.batch(run.task_rows, self.augmentation))


def auto_precision(settings: Settings, data: Benchmark, device: torch.device) -> str:
    """What `train.precision: auto` stands for in a study of this one run."""
    batch = data.train.images[: images_in_a_step(settings)]
    check = check_precision(settings.backbone, batch, attack_steps(settings), device)
    return PrecisionEvidence.of([check]).choice


def train_bare(
    values: Values, seed: int, data: Benchmark | None = None, device: torch.device = CPU
) -> Trainer:
    """Train one run, with no study, records or checkpoints around it."""
    settings = to_settings(values)
    trainer = Trainer(settings, data or load_benchmark(settings.data, "val"), seed, device)
    while not trainer.finished:
        trainer.train_epoch()
    return trainer


def seconds(
    work: Callable[[], object],
    device: torch.device,
    repeats: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """The mean wall time of a call, which includes the work that it queues on a GPU."""
    start = clock()
    for _ in range(repeats):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (clock() - start) / repeats


def alternate(
    loops: Mapping[str, Callable[[], object]],
    count: int,
    device: torch.device,
    clock: Callable[[], float] = time.perf_counter,
) -> Rounds:
    """Time the loops in turn, forwards and backwards, so that a busy machine slows all alike."""
    orders = list(loops), list(loops)[::-1]
    return [
        {name: seconds(loops[name], device, clock=clock) for name in orders[number % 2]}
        for number in range(count)
    ]


def ratio(rounds: Rounds, above: str, below: str) -> str:
    """The median and quartiles of one loop's time over another's. It needs two rounds."""
    ratios = [times[above] / times[below] for times in rounds]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.3f}× (quartiles {low:.3f} to {high:.3f})"


def machine(device: torch.device) -> str:
    """A line that says where the times were measured."""
    threads = torch.get_num_threads()
    return f"{hardware.describe(device)}, {threads} thread(s), torch {torch.__version__}"
