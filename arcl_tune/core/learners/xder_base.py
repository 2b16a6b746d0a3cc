"""What both forms of X-DER share: DER++ with separate heads, and logits that are kept current."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.learners import XderRpcSettings
from arcl_tune.core.batches import Batch, on_device_of
from arcl_tune.core.context import Context
from arcl_tune.core.learners.balanced import BalancedLearner
from arcl_tune.core.learners.base import Step
from arcl_tune.core.task import Task


class XderBase(BalancedLearner):
    """The losses and the upkeep of stored logits that both forms of X-DER have."""

    settings: XderRpcSettings

    def __init__(self, settings: XderRpcSettings, run: Context) -> None:
        super().__init__(settings, run)
        self.replays = nn.Buffer(torch.zeros(run.memory.buffer.capacity))  # per slot, in this task

    def step(self, stream: Batch) -> Step:
        run, task, settings = self.run, self.run.task, self.settings
        classes = torch.arange(task.classes, device=stream.labels.device)
        is_past = classes < task.past
        new = run.supervise(stream, len(stream), among=~is_past & (classes < task.seen))
        loss, logits, labels = new.losses.mean(), new.logits, stream.labels
        first = run.memory.draw(run.batch_size, "replay")
        second = run.memory.draw(run.batch_size, "second replay")
        if first and second:
            assert first.logits is not None
            matched, labelled = run.supervise.logits(first), run.supervise(second, among=is_past)
            loss = loss + settings.w_logits * functional.mse_loss(matched, first.logits)
            loss = loss + settings.w_labels * labelled.losses.mean()
            slots, distinct = np.unique(np.append(first.slots, second.slots), return_index=True)
            outputs = torch.cat([matched, labelled.logits])[on_device_of(matched, distinct)]
            self._sometimes_refresh(slots, outputs.detach())
            logits = torch.cat([logits, outputs])
            labels = torch.cat([labels, on_device_of(labels, run.memory.buffer.labels[slots])])
        if task.future:
            excess = future_excess(task, run.task_numbers, logits, labels, settings.margin)
            loss = loss + settings.w_constraints * excess
        if task.past and settings.past_constraint:
            loss = loss + settings.w_constraints * past_excess(task, new.logits, settings.margin)
        return Step(loss, new.admitted)

    @torch.no_grad()
    def end_task(self) -> None:
        run, task, buffer = self.run, self.run.task, self.run.memory.buffer
        newer = self.renew_buffer()
        older = run.streams.host("buffer").permutation(np.setdiff1d(np.arange(len(buffer)), newer))
        self.replays.zero_()
        # Shuffled and even, because these passes normalise by the batch.
        with run.network.running_statistics_held():
            for slots in _even_batches(newer, run.batch_size):
                rows, labels = buffer.rows[slots], buffer.labels[slots]
                batch = run.images.batch(rows, run.streams.device("upkeep augmentation"))
                logits = run.supervise.logits(batch)
                if task.past:
                    own = logits.gather(1, batch.labels[:, None])
                    past = logits[:, : task.past]
                    past.copy_(squash(past, own, self.settings.attenuation))
                buffer.put(slots, rows, labels, logits)
            for slots in _even_batches(older, run.batch_size):
                self._refresh(slots, run.supervise.logits(run.memory.replay(slots, "upkeep")))

    def add_exemplars(self, candidates: list[np.ndarray]) -> None:
        """Share the free slots evenly among the current classes, and fill them at random."""
        run, shuffled = self.run, self.run.streams.host("buffer").permutation
        each, spare = divmod(run.memory.buffer.room, len(candidates))
        by_class = zip(candidates, each + (shuffled(len(candidates)) < spare), strict=True)
        chosen = np.concatenate([shuffled(rows)[:count] for rows, count in by_class])
        for rows in _even_batches(shuffled(chosen), run.batch_size):
            run.memory.append(rows)

    def _sometimes_refresh(self, slots: np.ndarray, outputs: Tensor) -> None:
        """Refresh an exemplar's logits with probability 1 / u at its u-th replay."""
        index = on_device_of(outputs, slots)
        self.replays[index] += 1
        draws = on_device_of(outputs, self.run.streams.host("upkeep").random((len(slots), 1)))
        self._refresh(slots, outputs, where=draws * self.replays[index, None] < 1)

    def _refresh(self, slots: np.ndarray, outputs: Tensor, where: Tensor | None = None) -> None:
        """Overwrite the stored logits of the current and future classes."""
        buffer, past = self.run.memory.buffer, self.run.task.past
        index = on_device_of(outputs, slots)
        assert buffer.logits is not None
        stored = buffer.logits[index]
        own = stored.gather(1, on_device_of(outputs, buffer.labels[slots])[:, None])
        block = squash(outputs[:, past:], own, self.settings.attenuation)
        buffer.logits[index, past:] = (
            block if where is None else block.where(where, stored[:, past:])
        )


def _even_batches(items: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(items, math.ceil(len(items) / size)) if len(items) else []


def squash(block: Tensor, own: Tensor, attenuation: float) -> Tensor:
    """Scale each row whose largest logit exceeds its exemplar's true-class logit, to γ times it."""
    largest = block.amax(dim=1, keepdim=True)
    return torch.where((largest > own) & (largest != 0), block * attenuation * own / largest, block)


def future_excess(
    task: Task, task_numbers: Tensor, logits: Tensor, labels: Tensor, margin: float
) -> Tensor:
    own = logits.masked_fill(task_numbers != task_numbers[labels, None], -torch.inf).amax(dim=1)
    return _mean_of_positive(logits[:, task.seen :].amax(dim=1) + margin - own)


def past_excess(task: Task, logits: Tensor, margin: float) -> Tensor:
    past, current = logits[:, : task.seen].softmax(dim=1).tensor_split([task.past], dim=1)
    return _mean_of_positive(past.detach().amax(dim=1) + margin - current.amax(dim=1))


def _mean_of_positive(values: Tensor) -> Tensor:
    return values.relu().sum() / (values > 0).sum().clamp(min=1)
