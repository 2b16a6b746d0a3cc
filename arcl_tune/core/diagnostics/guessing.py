"""The buffer guessing game (Bonicelli et al.): do exemplars stand out from their task's images?"""

import math

import torch
from torch import Tensor

from arcl_tune.core.attacks.pgd import LogitsOf
from arcl_tune.core.batches import Batch

PERTURBATIONS = 32


@torch.no_grad()
def membership_scores(
    model: LogitsOf, batch: Batch, task: range, radius: float, generator: torch.Generator
) -> Tensor:
    """−log(1 − m), where m is the task-IL margin in probability, averaged over perturbations.

    It ranks images as m does, but without the ties of a saturated softmax.
    """
    column, shortfalls = batch.labels[:, None] - task.start, []
    for _ in range(PERTURBATIONS):
        noise = radius * (2 * torch.rand(batch.images.shape, generator=generator) - 1)
        logits = model((batch.images + noise.to(batch.images)).clamp(0, 1))
        log_p = logits[:, task.start : task.stop].double().log_softmax(dim=1)
        rivals = log_p.scatter(1, column, -math.inf)
        shortfalls.append(torch.logaddexp(rivals.logsumexp(dim=1), rivals.amax(dim=1)))
    return math.log(PERTURBATIONS) - torch.stack(shortfalls).logsumexp(dim=0)
