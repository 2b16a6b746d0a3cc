"""What X-DER, iCaRL and FLAIR share: a buffer that is divided among classes at each task's end."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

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

    def renew_buffer(self) -> np.ndarray:
        """Take the task's exemplars into the buffer, and return their slots."""
        run, memory = self.run, self.run.memory
        if memory.overrules_learner:
            shuffled = run.streams.host("stream order").permutation
            rows = shuffled(run.task_rows)
            return shuffled(memory.offer(rows, self._verdicts_on(rows)))
        self._shrink_past_classes()
        older, rows = len(memory.buffer), run.task_rows
        rows = rows[memory.screen(rows, self._verdicts_on(rows))]
        self.add_exemplars([rows[run.images.host_labels[rows] == c] for c in run.task.current])
        return np.arange(older, len(memory.buffer))

    @abstractmethod
    def add_exemplars(self, candidates: list[np.ndarray]) -> None:
        """Append exemplars to the buffer, from the rows of each current class that may enter."""

    def _shrink_past_classes(self) -> None:
        """Cut each past class down to its first `share` exemplars."""
        buffer = self.run.memory.buffer
        classes = self.run.images.host_labels[buffer.rows]
        kept = [
            np.flatnonzero(classes == label)[: self.share] for label in range(self.run.task.seen)
        ]
        buffer.keep(np.concatenate(kept))

    def _verdicts_on(self, rows: np.ndarray) -> Tensor:
        return self.eligible[on_device_of(self.eligible, rows)]
