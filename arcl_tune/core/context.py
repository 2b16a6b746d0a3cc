"""The parts of a run that its methods work with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from arcl_tune.core.batches import Batch, DeviceImages, in_batches
from arcl_tune.core.buffer import Memory
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.core.rng import RngStreams
from arcl_tune.core.robust_loss import RobustLoss
from arcl_tune.core.scalars import ScalarLog
from arcl_tune.core.task import Task


@dataclass
class Context:
    """The parts of a run that a method works with, as `self.run`.

    Attributes:
        task: The task that is being trained.
        tasks: All of the benchmark's tasks.
        task_numbers: For each class, the position of its task in `tasks`.
        network: The model, from pixels in [0, 1] to logits.
        guide: A second model with the same initial weights, if the defense `needs_guide`.
        frozen: Returns an up-to-date float32 copy of the model, in eval mode.
        images: The whole training set.
        streams: Random generators by name, which repeat when a run resumes.
        batch_size: The value of `train.batch_size`.
        epochs: The value of `train.epochs`.
        restart_network: Gives the model its initial weights again.
        epoch: The present epoch within the task, from 0.
        scalars: What methods have logged.
        memory: The replay buffer. It does not exist yet in a buffer policy's `__init__`.
        supervise: The robust loss: the defense, with AFLC and RAER. It does not exist yet in the
            `__init__` of a defense or a buffer policy.
    """

    task: Task
    tasks: list[Task]
    task_numbers: Tensor
    network: Network
    guide: Network | None
    frozen: Callable[[], FrozenNetwork]
    images: DeviceImages
    streams: RngStreams
    batch_size: int
    epochs: int
    restart_network: Callable[[], None]
    epoch: int = 0
    scalars: ScalarLog = field(default_factory=ScalarLog)
    memory: Memory = field(init=False)
    supervise: RobustLoss = field(init=False)

    @property
    def task_rows(self) -> np.ndarray:
        """The current task's rows of the training set."""
        return self.images.rows_of(self.task.current)

    def plain_batches(self, rows: np.ndarray) -> Iterator[Batch]:
        """These rows in batches, without augmentation."""
        return (self.images.batch(part) for part in in_batches(rows, self.batch_size))
