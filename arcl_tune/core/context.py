"""What learners and regularisers work with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import nn

from arcl_tune.config.section import Section
from arcl_tune.core.batches import Batch, DeviceImages, in_batches
from arcl_tune.core.buffer import Memory
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.core.rng import RngStreams
from arcl_tune.core.robust_loss import RobustLoss
from arcl_tune.core.task import Task


@dataclass
class Context:
    """The parts of a run that a learner or a regulariser works with, as `self.run`.

    Attributes:
        task: The task that is being trained.
        network: The model, from pixels in [0, 1] to logits.
        frozen: Returns an up-to-date float32 copy of the model, in eval mode.
        supervise: The robust loss: the defense, with AFLC and RAER.
        memory: The replay buffer.
        images: The whole training set.
        streams: Random generators by name, which repeat when a run resumes.
        batch_size: The value of `train.batch_size`.
        restart_network: Gives the model its initial weights again.
    """

    task: Task
    network: Network
    frozen: Callable[[], FrozenNetwork]
    supervise: RobustLoss
    memory: Memory
    images: DeviceImages
    streams: RngStreams
    batch_size: int
    restart_network: Callable[[], None]

    @property
    def task_rows(self) -> np.ndarray:
        """The current task's rows of the training set."""
        return self.images.rows_of(self.task.current)

    def plain_batches(self, rows: np.ndarray) -> Iterator[Batch]:
        """These rows in batches, without augmentation."""
        return (self.images.batch(part) for part in in_batches(rows, self.batch_size))


class Method(nn.Module):
    """The base class of learners and regularisers: a module whose state is checkpointed."""

    def __init__(self, settings: Section, run: Context) -> None:
        super().__init__()
        self.settings = settings
        self.run = run

    def end_task(self) -> None:
        """Finish a task. The trainer calls this after its last epoch, before its evaluation."""
