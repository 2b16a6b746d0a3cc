"""What iCaRL and FLAIR share: herded exemplars among the task's data, and the previous network."""

import copy

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.learners import LearnerSettings
from arcl_tune.core.aflc import MASK
from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Context
from arcl_tune.core.learners.balanced import BalancedLearner
from arcl_tune.core.network import FrozenNetwork
from arcl_tune.core.robust_loss import Perturbed


class HerdedLearner(BalancedLearner):
    """A learner that herds its exemplars, and keeps the network of the previous task."""

    def __init__(self, settings: LearnerSettings, run: Context) -> None:
        super().__init__(settings, run)
        self.previous = copy.deepcopy(run.network).requires_grad_(False).eval()

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        (rows, labels), buffer = super().examples(), self.run.memory.buffer
        return np.concatenate([rows, buffer.rows]), np.concatenate([labels, buffer.labels])

    @staticmethod
    def epoch_size(new: int, past: int, capacity: int) -> int:
        return new + min(past, capacity)

    def perturb(self, batch: Batch) -> Perturbed:
        """Attack a batch, so that RAER and FAT judge each example within its own task.

        Distillation holds past logits high, so against those, nearly every new example looks hard.
        """
        task = self.run.task
        tasks = self.run.task_numbers[: task.seen]
        mask = MASK * (tasks != tasks[batch.labels, None])
        return self.run.supervise.perturb(batch, len(batch), classes=task.seen, mask=mask)

    def end_task(self) -> None:
        self.previous.load_state_dict(self.run.network.state_dict())
        self.renew_buffer()

    def add_exemplars(self, candidates: list[np.ndarray]) -> None:
        frozen = self.run.frozen()
        for rows in candidates:
            if count := min(self.share, len(rows)):
                self.run.memory.append(rows[herding(self.features(frozen, rows), count)])

    def features(self, network: FrozenNetwork, rows: np.ndarray) -> Tensor:
        return torch.cat([network.features(batch.images) for batch in self.run.plain_batches(rows)])


@torch.no_grad()
def herding(features: Tensor, count: int) -> list[int]:
    """The order of picks in which each brings their mean closest to the mean of all."""
    mean, total = features.mean(dim=0), torch.zeros_like(features[0])
    gaps, order = torch.empty_like(features), []
    taken = features.new_zeros(len(features), dtype=torch.bool)
    for number in range(1, count + 1):
        torch.sub(mean, torch.add(total, features, out=gaps).div_(number), out=gaps)
        pick = gaps.norm(dim=1).masked_fill_(taken, torch.inf).argmin(dim=0, keepdim=True)
        taken.index_fill_(0, pick, True)
        total += features.index_select(0, pick)[0]
        order.append(pick)
    return torch.cat(order).tolist()  # the only wait for the device
