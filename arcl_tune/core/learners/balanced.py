"""What X-DER, iCaRL and FLAIR share: a buffer that is divided among classes at each task's end."""

import numpy as np
import torch
from torch import nn

from arcl_tune.config.learners import LearnerSettings
from arcl_tune.core.batches import Batch, on_device_of
from arcl_tune.core.context import Context
from arcl_tune.core.learners.base import Learner, Step


class BalancedLearner(Learner):
    """A learner that gives every class an equal share of the buffer when a task ends."""

    def __init__(self, settings: LearnerSettings, run: Context) -> None:
        super().__init__(settings, run)
        # RAER's latest verdict on each training example; one never attacked counts as hardest.
        self.eligible = nn.Buffer(
            torch.full(run.images.host_labels.shape, run.supervise.admits_all)
        )

    def remember(self, stream: Batch, step: Step) -> None:
        if step.admitted is not None:
            self.eligible[on_device_of(self.eligible, stream.rows)] = step.admitted

    @property
    def share(self) -> int:
        return self.run.memory.buffer.capacity // self.run.task.seen

    def shrink_past_classes(self) -> None:
        """Cut each past class down to its first `share` exemplars."""
        buffer = self.run.memory.buffer
        classes = self.run.images.host_labels[buffer.rows]
        kept = [
            np.flatnonzero(classes == label)[: self.share] for label in range(self.run.task.seen)
        ]
        buffer.keep(np.concatenate(kept))

    def candidates(self) -> list[np.ndarray]:
        """The rows of each current class that may be stored."""
        run, rows = self.run, self.run.task_rows
        rows = rows[run.memory.screen(rows, self.eligible[on_device_of(self.eligible, rows)])]
        return [rows[run.images.host_labels[rows] == label] for label in run.task.current]
