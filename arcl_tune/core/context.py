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
    task: Task  # the one being trained
    network: Network
    frozen: Callable[[], FrozenNetwork]  # its float32 copy in eval mode, brought up to date
    supervise: RobustLoss
    memory: Memory
    images: DeviceImages  # the whole training set
    streams: RngStreams
    batch_size: int
    restart_network: Callable[[], None]

    @property
    def task_rows(self) -> np.ndarray:
        return self.images.rows_of(self.task.current)

    def plain_batches(self, rows: np.ndarray) -> Iterator[Batch]:
        return (self.images.batch(part) for part in in_batches(rows, self.batch_size))


class Method(nn.Module):
    """A module, so that its buffers and submodules follow the device and are checkpointed."""

    def __init__(self, settings: Section, run: Context) -> None:
        super().__init__()
        self.settings = settings
        self.run = run

    def end_task(self) -> None:
        """Called after a task's last epoch, before its evaluation."""
