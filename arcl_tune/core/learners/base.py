"""The contract between a learner and the training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from arcl_tune.config.settings import LearnerSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.memory import Memory
from arcl_tune.core.supervision import Supervisor
from arcl_tune.core.task import Task

OwnSettings = TypeVar("OwnSettings", bound=LearnerSettings)


@dataclass(frozen=True)
class Step:
    loss: Tensor
    admitted: Tensor | None = None  # which stream examples may be remembered; None for all


@dataclass
class Learner(ABC, Generic[OwnSettings]):
    settings: OwnSettings
    supervise: Supervisor
    memory: Memory
    batch_size: int

    def schedule(self, tasks: list[Task]) -> list[Task]:
        """The stages to train, each followed by an evaluation."""
        return tasks

    @abstractmethod
    def step(self, stream: Batch) -> Step:
        """The loss for one augmented batch of the current task."""

    def remember(self, stream: Batch, step: Step) -> None:
        """Called after the optimiser's step."""
        if self.settings.has_memory:
            self.memory.offer(stream.rows, step.admitted)
