"""The contract between a learner and the training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from arcl_tune.config.learners import LearnerSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Method
from arcl_tune.core.evaluation import Classifier
from arcl_tune.core.task import Task


@dataclass(frozen=True)
class Step:
    loss: Tensor
    admitted: Tensor | None = None  # which stream examples may be remembered; None for all
    logits: Tensor | None = None  # to store with them


class Learner(Method, ABC):
    """Only `step` is required. The defaults are those of reservoir replay with a linear head."""

    settings: LearnerSettings

    @staticmethod
    def schedule(tasks: list[Task]) -> list[Task]:
        """The stages to train, each followed by an evaluation."""
        return tasks

    @staticmethod
    def build_head(features: int, classes: int) -> nn.Module:
        return nn.Linear(features, classes)

    def begin_task(self) -> None:
        """Called before a task's first epoch."""

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that an epoch passes over, and their labels."""
        rows = self.run.task_rows
        return rows, self.run.images.host_labels[rows]

    @staticmethod
    def epoch_size(new: int, past: int, capacity: int) -> int:
        """For a plan: how many `examples` there are, from the sizes of the tasks and the buffer."""
        return new

    def rate_factor(self, epoch: int) -> float:
        return 1.0

    @abstractmethod
    def step(self, stream: Batch) -> Step:
        """The loss for one augmented batch of `examples`."""

    def remember(self, stream: Batch, step: Step) -> None:
        """Called after the optimiser's step."""
        if self.settings.has_memory:
            self.run.memory.offer(stream.rows, step.admitted, step.logits)

    def classifier(self) -> Classifier:
        """What is scored and attacked after a task. The loop puts everything in eval mode."""
        return Classifier(self.run.frozen())
