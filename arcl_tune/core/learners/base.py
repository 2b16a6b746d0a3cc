"""The contract between a learner and the training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from arcl_tune.config.learners import LearnerSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.evaluation import Classifier
from arcl_tune.core.method import Method
from arcl_tune.core.task import Task


@dataclass(frozen=True)
class Step:
    """What `Learner.step` returns for one batch.

    Attributes:
        loss: The scalar to minimise. The regularisers' penalties are added to it.
        admitted: RAER's verdict on each stream example, from `run.supervise`. None admits all.
        logits: One row for each stream example, to be stored with it in the buffer; or None.
    """

    loss: Tensor
    admitted: Tensor | None = None
    logits: Tensor | None = None


class Learner(Method, ABC):
    """The base class of continual learners, which turn a batch into a loss.

    Only `step` is required. The defaults give reservoir replay and a linear head. A learner is a
    `torch.nn.Module`: keep any state in buffers, parameters or submodules made in `__init__`, and
    it is checkpointed. Name a subclass as `module:Class` in `learner.name`.

    Args:
        settings: The `learner.*` settings. Annotate this attribute with your subclass of
            `LearnerSettings` to add settings of your own.
        run: The run's task, network, robust loss, memory and images. It is kept as `self.run`.

    Example:
        >>> class Replay(Learner):
        ...     def step(self, stream):
        ...         old = self.run.memory.draw(self.run.batch_size, "replay")
        ...         batch = stream.joined(old) if old else stream
        ...         result = self.run.supervise(batch, candidates=len(stream))
        ...         return Step(result.losses.mean(), result.admitted)
    """

    settings: LearnerSettings

    @staticmethod
    def schedule(tasks: list[Task]) -> list[Task]:
        """Return the stages to train, given the benchmark's tasks. An evaluation follows each."""
        return tasks

    @staticmethod
    def build_head(features: int, classes: int) -> nn.Module:
        """Return a module from the backbone's N × `features` outputs to N × `classes` logits."""
        return nn.Linear(features, classes)

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the training set that an epoch passes over, and their labels."""
        rows = self.run.task_rows
        return rows, self.run.images.host_labels[rows]

    @staticmethod
    def epoch_size(new: int, past: int, capacity: int) -> int:
        """Return how many `examples` an epoch has, so that `plan` can predict its time.

        Args:
            new: The number of training images in the current task.
            past: The number in all earlier tasks.
            capacity: The value of `buffer.size`.
        """
        return new

    def rate_factor(self, epoch: int) -> float:
        """Return the factor on the learning rate in an epoch of a task, counted from 0."""
        return 1.0

    @abstractmethod
    def step(self, stream: Batch) -> Step:
        """Compute the loss for one batch. The trainer then takes the optimiser's step.

        Args:
            stream: An augmented batch of `examples`.

        Returns:
            The loss, with what `remember` needs in order to store the batch.
        """

    def remember(self, stream: Batch, step: Step) -> None:
        """Offer a batch to the buffer. The trainer calls this after the optimiser's step.

        Args:
            stream: The batch that `step` was given.
            step: What `step` returned for it.
        """
        if self.settings.has_memory:
            self.run.memory.offer(stream.rows, step.admitted, step.logits)

    def classifier(self) -> Classifier:
        """Return the model that is scored and attacked after a task. All is in eval mode then."""
        return Classifier(self.run.frozen())
