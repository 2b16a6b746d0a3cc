"""One run of the `quick` preset in plain PyTorch: ER and TRADES, with AFLC and RAER as switches."""

import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.presets import PRESETS
from arcl_tune.core.data.arrays import ImageSet
from arcl_tune.core.data.benchmark import Benchmark

QUICK = PRESETS["quick"]
EPS, BATCH, CAPACITY = QUICK["threat.eps"], QUICK["train.batch_size"], QUICK["buffer.size"]
CLASSES, PER_TASK = 10, 2
DEFAULTS = {"aflc.alpha": 0, "aflc.future": "mean", "defense.beta": 6, "raer.rho": 5}


def train(
    config: dict[str, Any], data: Benchmark, seed: int, epochs: int = QUICK["train.epochs"]
) -> dict[str, list[list[float]]]:
    """Train on each task in turn. Return the accuracy matrices that arcl-tune records too."""
    config = DEFAULTS | config
    torch.manual_seed(seed)
    generator = random.Random(seed)
    (x, y), scored = tensors(data.train), tensors(data.scored)
    model = SmallCnn(x.mean(), x.std())
    optimiser = torch.optim.SGD(model.parameters(), lr=QUICK["train.lr"])
    buffer: list[int] = []
    offered, matrices = 0, {}
    for task in range(CLASSES // PER_TASK):
        rows = (y // PER_TASK == task).nonzero()[:, 0]
        v = calibration(config, y[rows.tolist() + buffer], task)
        for _ in range(epochs):
            for stream in rows[torch.randperm(len(rows))].split(BATCH):
                batch = stream.tolist() + generator.sample(buffer, min(BATCH, len(buffer)))
                mistakes = trades_step(model, optimiser, x[batch], y[batch], v, config)
                if config.get("raer.enabled"):
                    stream = stream[mistakes[: len(stream)] < config["raer.rho"]]
                for row in stream.tolist():  # reservoir sampling
                    offered += 1
                    if len(buffer) < CAPACITY:
                        buffer.append(row)
                    elif (slot := generator.randrange(offered)) < CAPACITY:
                        buffer[slot] = row
        for name, accuracies in evaluate(model, *scored, task + 1).items():
            matrices.setdefault(name, []).append(accuracies)
    return matrices


def balanced_faa(matrices: dict[str, list[list[float]]]) -> float:
    clean, robust = (np.mean(matrices[f"class_il/{kind}"][-1]) for kind in ("clean", "robust"))
    return float(np.sqrt(clean * robust))


def tensors(part: ImageSet) -> tuple[Tensor, Tensor]:
    images = torch.tensor(part.images).permute(0, 3, 1, 2).contiguous() / 255
    return images, torch.tensor(part.labels)


class SmallCnn(nn.Module):
    """The architecture of `small_cnn`, for images of 8 × 8 pixels."""

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.mean, self.std = mean, std
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 4 * 4, 64), nn.ReLU(), nn.Linear(64, CLASSES)),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers((images - self.mean) / self.std)


def calibration(config: dict[str, Any], labels: Tensor, task: int) -> Tensor:
    """AFLC's v, from the labels of the task's examples and of the buffer."""
    v, seen = torch.zeros(CLASSES), PER_TASK * (task + 1)
    if config.get("aflc.enabled"):
        counts = labels.bincount(minlength=seen).clamp(min=1)
        v[:seen] = -(counts / counts.sum()).log()
        v[seen - PER_TASK : seen] -= config["aflc.alpha"]
        v[seen:] = v[:seen].mean() if config["aflc.future"] == "mean" else 0
    return v


def trades_step(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    x: Tensor,
    y: Tensor,
    v: Tensor,
    config: dict[str, Any],
) -> Tensor:
    """Update the model, and return at how many of the attack's steps each image was mistaken."""
    with torch.no_grad():
        target = model(x).softmax(1)
    adversarial, mistakes = (x + 0.001 * torch.randn_like(x)).clamp(0, 1), torch.zeros_like(y)
    for _ in range(10):
        logits = model(adversarial.requires_grad_())
        mistakes += (logits - v).argmax(1) != y
        gap = functional.kl_div(logits.log_softmax(1), target, reduction="sum")
        adversarial = ascend(gap, adversarial, x)
    clean, attacked = model(x) - v, model(adversarial) - v
    gap = functional.kl_div(attacked.log_softmax(1), clean.softmax(1), reduction="batchmean")
    optimiser.zero_grad()
    (functional.cross_entropy(clean, y) + config["defense.beta"] * gap).backward()
    optimiser.step()
    return mistakes


def ascend(loss: Tensor, adversarial: Tensor, x: Tensor) -> Tensor:
    """One step of PGD."""
    (gradient,) = torch.autograd.grad(loss, adversarial)
    return (adversarial.detach() + EPS / 4 * gradient.sign()).clamp(x - EPS, x + EPS).clamp(0, 1)


def evaluate(model: nn.Module, x: Tensor, y: Tensor, tasks: int) -> dict[str, list[float]]:
    """The clean and PGD-20 accuracy on each task so far, class-IL and task-IL."""
    rows: dict[str, list[float]] = {}
    for task in range(tasks):
        images, labels = (part[y // PER_TASK == task] for part in (x, y))
        for scenario, first, last in (("class_il", 0, tasks), ("task_il", task, task + 1)):
            allowed, targets = slice(PER_TASK * first, PER_TASK * last), labels - PER_TASK * first
            adversarial = (images + torch.empty_like(images).uniform_(-EPS, EPS)).clamp(0, 1)
            for _ in range(20):
                logits = model(adversarial.requires_grad_())[:, allowed]
                adversarial = ascend(functional.cross_entropy(logits, targets), adversarial, images)
            for kind, inputs in (("clean", images), ("robust", adversarial)):
                with torch.no_grad():
                    correct = model(inputs)[:, allowed].argmax(1) == targets
                rows.setdefault(f"{scenario}/{kind}", []).append(
                    100 * correct.float().mean().item()
                )
    return rows
