"""Clean and PGD-20 accuracy on each task seen so far, class-IL and task-IL."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.threats import EVALUATION_STEPS, ThreatSettings
from arcl_tune.core.attacks.gradient_free import without_gradients
from arcl_tune.core.attacks.pgd import LogitsOf, Objective, Pgd, cross_entropy_ascent
from arcl_tune.core.batches import Batch, DeviceImages, in_batches
from arcl_tune.metrics import SCENARIOS

# By pixels, not images: an attack on ResNet-18 holds about 2 KB of activations for each.
_PIXELS_PER_BATCH = {"cpu": 128 * 32 * 32, "cuda": 512 * 32 * 32}
FEWEST_PER_BATCH = 16  # backbones for large images shrink them at once
_BATCHES_PER_POOL = 8  # attacked in step, so that their survivors still fill a batch

Verdicts = dict[str, np.ndarray]
"""By SCENARIO/clean and SCENARIO/robust: whether each image is classified correctly.

By SCENARIO/stalled: whether PGD had no gradient on it, so that a gradient-free attack followed.
"""


class Diverged(ArithmeticError):
    """Training produced numbers that are not finite."""


@dataclass(frozen=True)
class Classifier:
    """The model that is scored and attacked, as `Learner.classifier` returns it.

    Attributes:
        scores: A function from N × C × H × W pixels in [0, 1] to N × classes scores. The highest
            score is the prediction. It must be repeatable, and differentiable in the pixels.
        objectives: What PGD-20 raises, one attack for each. The default is cross-entropy.

    Example:
        >>> def classifier(self):
        ...     network = self.run.frozen()
        ...     return Classifier(lambda images: network(images) - self.bias)
    """

    scores: LogitsOf
    objectives: tuple[Callable[[Tensor], Objective], ...] = (cross_entropy_ascent,)

    @torch.no_grad()
    def on_log_scale(self, images: Tensor) -> "Classifier":
        """Return a classifier with log scores if these are probabilities, which mislead PGD."""
        if not are_probabilities(self.scores(images)):
            return self
        return replace(self, scores=lambda inputs: to_log_scale(self.scores(inputs)))


def are_probabilities(scores: Tensor) -> bool:
    return bool(scores.min() >= 0 and (scores.sum(dim=1) - 1).abs().max() < 1e-3)


def to_log_scale(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()


def pgd_20(threat: ThreatSettings) -> Pgd:
    """The attack that scores a run."""
    return Pgd(threat.eps, threat.eval_step_size, EVALUATION_STEPS, threat.norm)


def evaluate(
    model: Classifier,
    images: DeviceImages,
    tasks: list[range],
    threat: ThreatSettings,
    generator: torch.Generator,
) -> Verdicts:
    """Judge every image of these tasks, clean and under PGD-20, in both scenarios."""
    pgd = pgd_20(threat)
    seen = range(tasks[-1].stop)
    batch_size = evaluation_batch_size(images)
    verdicts: Verdicts = defaultdict(lambda: np.zeros(len(images.host_labels), dtype=bool))
    for task in tasks:
        for part in in_batches(images.rows_of(task), _BATCHES_PER_POOL * batch_size):
            pool = images.batch(part)
            noise = pgd.uniform_noise(pool.images, generator)
            scenarios = {"class_il": seen, "task_il": task}  # the same, after the first task
            with torch.no_grad():
                clean = torch.cat([model.scores(each) for each in pool.images.split(batch_size)])
            judged = {
                allowed: _evaluate_pool(model, pool, clean, allowed, pgd, noise, batch_size)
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
        if not name.endswith("/stalled")
    }


def stalls(verdicts: Verdicts) -> dict[str, dict[str, int]]:
    """By scenario: the images on which PGD had no gradient, and those still robust."""
    return {
        scenario: {
            "images": int(stalled.sum()),
            "robust": int((stalled & verdicts[f"{scenario}/robust"]).sum()),
        }
        for scenario in SCENARIOS
        if (stalled := verdicts[f"{scenario}/stalled"]).any()
    }


@torch.no_grad()
def _evaluate_pool(
    model: Classifier,
    pool: Batch,
    clean: Tensor,
    allowed: range,
    pgd: Pgd,
    noise: Tensor,
    batch_size: int,
) -> dict[str, Tensor]:
    """Judge a pool of images. A robust one is correct in `clean` and at every iterate."""

    def scores(images: Tensor) -> Tensor:
        return model.scores(images)[:, allowed.start : allowed.stop]

    labels = pool.labels - allowed.start
    logits = clean[:, allowed.start : allowed.stop]
    if not logits.isfinite().all():
        raise Diverged("the logits are not finite")
    correct = logits.argmax(dim=1) == labels
    left = correct.nonzero()[:, 0]
    stalled = torch.full_like(correct, len(allowed) > 1 and pgd.eps > 0)
    for objective in model.objectives:
        attacked = pool.images[left], noise[left], labels[left]
        marks = correct.new_zeros(len(left))
        kept = pgd.survivors(scores, *attacked, objective, batch_size, stalled=marks)
        stalled[left] &= marks  # one attack with a gradient is enough
        left = left[kept]
    robust = torch.zeros_like(correct).index_fill_(0, left, True)
    stalled &= robust
    for part in stalled.nonzero()[:, 0].split(batch_size) if stalled.any() else ():
        found = without_gradients(scores, pool.images[part], labels[part], pgd.eps, pgd.norm)
        robust[part] = scores(found).argmax(dim=1) == labels[part]
    return {"clean": correct, "robust": robust, "stalled": stalled}
