"""Clean and PGD-20 accuracy on each task seen so far, class-IL and task-IL."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.settings import EVALUATION_STEPS, ThreatSettings
from arcl_tune.core.attack import LogitsOf, Objective, Pgd, cross_entropy_ascent
from arcl_tune.core.batches import Batch, DeviceImages, in_batches

# By pixels, not images: an attack on ResNet-18 holds about 2 KB of activations for each.
_PIXELS_PER_BATCH = {"cpu": 128 * 32 * 32, "cuda": 512 * 32 * 32}
FEWEST_PER_BATCH = 16  # backbones for large images shrink them at once

Verdicts = dict[str, np.ndarray]
"""By SCENARIO/clean and SCENARIO/robust: whether each image is classified correctly."""


class Diverged(ArithmeticError):
    """Training produced numbers that are not finite."""


@dataclass(frozen=True)
class Classifier:
    """What a learner deploys, and what PGD raises against it; each objective is an attack."""

    scores: LogitsOf
    objectives: tuple[Callable[[Tensor], Objective], ...] = (cross_entropy_ascent,)


def judge(
    model: Classifier,
    images: DeviceImages,
    tasks: list[range],
    threat: ThreatSettings,
    generator: torch.Generator,
) -> Verdicts:
    pgd = Pgd(threat.eps, threat.eval_step_size, EVALUATION_STEPS)
    seen = range(tasks[-1].stop)
    batch_size = max(
        FEWEST_PER_BATCH, _PIXELS_PER_BATCH[generator.device.type] // images.pixels_per_image
    )
    verdicts: Verdicts = defaultdict(lambda: np.zeros(len(images.host_labels), dtype=bool))
    for task in tasks:
        for part in in_batches(images.rows_of(task), batch_size):
            batch = images.batch(part)
            noise = pgd.uniform_noise(batch.images, generator)
            for scenario, allowed in (("class_il", seen), ("task_il", task)):
                for kind, correct in _judge_batch(model, batch, allowed, pgd, noise).items():
                    verdicts[f"{scenario}/{kind}"][part] = correct.cpu().numpy()
    return dict(verdicts)


def accuracies(
    verdicts: Verdicts, images: DeviceImages, tasks: list[range]
) -> dict[str, list[float]]:
    """One row of each accuracy matrix, in percent."""
    by_task = [images.rows_of(task) for task in tasks]
    return {
        name: [100 * int(correct[rows].sum()) / len(rows) for rows in by_task]
        for name, correct in verdicts.items()
    }


@torch.no_grad()
def _judge_batch(
    model: Classifier, batch: Batch, allowed: range, pgd: Pgd, noise: Tensor
) -> dict[str, Tensor]:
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
    return {"clean": correct, "robust": robust}
