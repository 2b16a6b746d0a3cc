"""GDumb (Prabhu et al.): the stream only fills the buffer, on which a new network is trained."""

import math
from dataclasses import replace

import numpy as np

from arcl_tune.config.learners import GdumbSettings
from arcl_tune.core.batches import Batch, on_device_of, one_hot
from arcl_tune.core.learners.base import Learner, Step

_WARM_UP, _LOWEST = 0.1, 0.01  # shares of train.lr


class Gdumb(Learner):
    """A learner that trains a new network on the buffer alone, for every task."""

    settings: GdumbSettings

    def begin_task(self) -> None:
        run = self.run
        run.memory.offer(run.streams.host("stream order").permutation(run.task_rows), admitted=None)
        if run.task.past:
            run.restart_network()

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        return self.run.memory.buffer.rows, self.run.memory.buffer.labels

    @staticmethod
    def epoch_size(new: int, past: int, capacity: int) -> int:
        return min(past + new, capacity)

    def rate_factor(self, epoch: int) -> float:
        """A cosine with warm restarts at epochs 1, 2, 4, 8 and so on."""
        if epoch == 0:
            return _WARM_UP
        period = 2 ** (epoch.bit_length() - 1)
        return _LOWEST + (1 - _LOWEST) * (1 + math.cos(math.pi * (epoch - period) / period)) / 2

    def step(self, stream: Batch) -> Step:
        generator = self.run.streams.host("cutmix")
        if generator.random() < self.settings.cutmix:
            stream = cutmix(stream, self.run.task.classes, generator)
        return Step(self.run.supervise(stream).losses.mean())

    def remember(self, stream: Batch, step: Step) -> None:
        """Store nothing, since these batches come from the buffer."""


def cutmix(batch: Batch, classes: int, generator: np.random.Generator) -> Batch:
    """Paste a box from other images of the batch, and mix the labels by area (Yun et al.)."""
    side = math.sqrt(1 - generator.random())

    def span(length: int) -> slice:
        centre, half = int(generator.integers(length)), int(length * side) // 2
        return slice(max(0, centre - half), centre + half)

    box = (..., span(batch.images.shape[2]), span(batch.images.shape[3]))
    others = on_device_of(batch.labels, generator.permutation(len(batch)))
    images, truth = batch.images.clone(), one_hot(batch.labels, classes)
    images[box] = batch.images[others][box]
    pasted = images[box].numel() / images.numel()
    return replace(batch, images=images, labels=truth.lerp(truth[others], pasted))
