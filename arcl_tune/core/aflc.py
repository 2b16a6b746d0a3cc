"""AFLC, anti-forgettable logit calibration (Mi et al.): training's softmax reads h − v."""

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.settings import AflcSettings
from arcl_tune.core.task import Task

# Finite, so that the KL divergence of masked classes is 0 and not NaN.
MASK = 1e4
_MASKED_GAP = 60  # e to the −60 changes no sum in float32, and is still above 0


def calibration(
    settings: AflcSettings, task: Task, stream: np.ndarray, memory: np.ndarray, capacity: int
) -> np.ndarray:
    """v, from the per-class counts of the task's training set and of the buffer."""
    counts = (stream + memory)[: task.seen].astype(float)
    if settings.counts == "nominal" and task.past:
        counts[: task.past] = capacity / task.past
    counts = counts.clip(min=1)  # a class that left the buffer would make v infinite
    seen = -np.log(counts / counts.sum())
    # α is the current classes' extra margin. One shared by all would cancel under the future prior.
    # In the first task it does cancel, and is left out so that not even rounding depends on it.
    if task.past or settings.future == "zero":
        seen[task.past :] -= settings.alpha
    future = {"mean": seen.mean(), "zero": 0.0, "mask": seen.max() + MASK}[settings.future]
    return np.concatenate([seen, np.full(task.classes - task.seen, future)])


def masked(logits: Tensor, other: Tensor) -> Tensor:
    """`logits − other`, with the classes that this masks held at a tiny constant probability.

    At a probability of exactly 0, the usual ways to write a KL divergence have NaN gradients.
    """
    shifted = logits - other
    floor = shifted.detach().amax(dim=1, keepdim=True) - _MASKED_GAP
    return torch.where(other > MASK / 2, floor, shifted)
