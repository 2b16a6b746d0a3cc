"""Clean and PGD-20 accuracy on each task seen so far, class-IL and task-IL."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from arcl_tune.config.settings import EVALUATION_STEPS, ThreatSettings
from arcl_tune.core.attack import LogitsOf, Objective, Pgd, cross_entropy_ascent
from arcl_tune.core.batches import Batch, DeviceImages, in_batches

# By pixels, not images: an attack on ResNet-18 holds about 2 KB of activations for each.
_PIXELS_PER_BATCH = {"cpu": 128 * 32 * 32, "cuda": 512 * 32 * 32}


class Diverged(ArithmeticError):
    """Training produced numbers that are not finite."""


@dataclass(frozen=True)
class Classifier:
    """What a learner deploys, and what PGD raises against it; each objective is an attack."""

    scores: LogitsOf
    objectives: tuple[Callable[[Tensor], Objective], ...] = (cross_entropy_ascent,)


def evaluate(
    model: Classifier,
    images: DeviceImages,
    tasks: list[range],
    threat: ThreatSettings,
    generator: torch.Generator,
) -> dict[str, list[float]]:
    """One row of each accuracy matrix, in percent, keyed by SCENARIO/clean and SCENARIO/robust."""
    pgd = Pgd(threat.eps, threat.eval_step_size, EVALUATION_STEPS)
    seen = range(tasks[-1].stop)
    batch_size = max(1, _PIXELS_PER_BATCH[generator.device.type] // images.pixels_per_image)
    matrix_rows: dict[str, list[float]] = {}
    for task in tasks:
        rows = images.rows_of(task)
        counts = Counter[str]()
        for part in in_batches(rows, batch_size):
            batch = images.batch(part)
            noise = pgd.uniform_noise(batch.images, generator)
            for scenario, allowed in (("class_il", seen), ("task_il", task)):
                for kind, count in count_correct(model, batch, allowed, pgd, noise).items():
                    counts[f"{scenario}/{kind}"] += count
        for name, count in counts.items():
            matrix_rows.setdefault(name, []).append(100 * count / len(rows))
    return matrix_rows


@torch.no_grad()
def count_correct(
    model: Classifier, batch: Batch, allowed: range, pgd: Pgd, noise: Tensor
) -> dict[str, int]:
    """Robust means correct on the clean image and at every iterate of every attack."""

    def deployed(images: Tensor) -> Tensor:
        return model.scores(images)[:, allowed.start : allowed.stop]

    labels = batch.labels - allowed.start
    logits = deployed(batch.images)
    if not logits.isfinite().all():
        raise Diverged("the logits are not finite")
    correct = logits.argmax(dim=1) == labels
    robust = correct.clone()
    for objective in model.objectives:
        if robust.any():
            left = labels[robust]
            attacked = pgd(deployed, batch.images[robust], noise[robust], objective(left))
            iterates = torch.cat([attacked.logits, deployed(attacked.images)[None]])
            robust[robust.clone()] = (iterates.argmax(dim=2) == left).all(dim=0)
    return {"clean": int(correct.sum()), "robust": int(robust.sum())}
