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
_BATCHES_PER_POOL = 8  # attacked in step, so that their survivors still fill a batch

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
    batch_size = evaluation_batch_size(images)
    verdicts: Verdicts = defaultdict(lambda: np.zeros(len(images.host_labels), dtype=bool))
    for task in tasks:
        for part in in_batches(images.rows_of(task), _BATCHES_PER_POOL * batch_size):
            pool = images.batch(part)
            noise = pgd.uniform_noise(pool.images, generator)
            scenarios = {"class_il": seen, "task_il": task}  # the same, after the first task
            judged = {
                allowed: _judge_pool(model, pool, allowed, pgd, noise, batch_size)
                for allowed in dict.fromkeys(scenarios.values())
            }
            for scenario, allowed in scenarios.items():
                for kind, correct in judged[allowed].items():
                    verdicts[f"{scenario}/{kind}"][part] = correct.cpu().numpy()
    return dict(verdicts)


def evaluation_batch_size(images: DeviceImages) -> int:
    return max(FEWEST_PER_BATCH, _PIXELS_PER_BATCH[images.device.type] // images.pixels_per_image)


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
def _judge_pool(
    model: Classifier, pool: Batch, allowed: range, pgd: Pgd, noise: Tensor, batch_size: int
) -> dict[str, Tensor]:
    """Robust means correct on the clean image and at every iterate of every attack."""

    def deployed(images: Tensor) -> Tensor:
        return model.scores(images)[:, allowed.start : allowed.stop]

    labels = pool.labels - allowed.start
    logits = torch.cat([deployed(part) for part in pool.images.split(batch_size)])
    if not logits.isfinite().all():
        raise Diverged("the logits are not finite")
    correct = logits.argmax(dim=1) == labels
    left = correct.nonzero()[:, 0]
    for objective in model.objectives:
        attacked = (pool.images[left], noise[left], labels[left])
        left = left[pgd.survivors(deployed, *attacked, objective, batch_size)]
    return {"clean": correct, "robust": torch.zeros_like(correct).index_fill_(0, left, True)}
