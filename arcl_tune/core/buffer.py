"""The replay buffer, and the memory through which a learner fills it and draws from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.buffer import LEARNERS_OWN, BufferSettings
from arcl_tune.core.batches import Batch, DeviceImages, on_device_of
from arcl_tune.core.buffer_policy import BufferPolicy, Offer, Selection
from arcl_tune.core.host_copy import on_host
from arcl_tune.core.rng import RngStreams
from arcl_tune.core.task import Task, task_numbers
from arcl_tune.core.traces import Traces
from arcl_tune.errors import InputError


class Buffer:
    """Slots for exemplars, each a row of the training set, which is on the device already.

    Beside each are the label that it was stored under and, for some learners, logits.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._size = 0
        self._rows, self._labels = np.zeros((2, capacity), dtype=np.int64)
        self.logits: Tensor | None = None  # by slot, once any are stored
        self.was_read = False  # set by `rows`, through which every exemplar is fetched

    def __len__(self) -> int:
        return self._size

    @property
    def room(self) -> int:
        return self.capacity - self._size

    @property
    def rows(self) -> np.ndarray:
        self.was_read = True
        return self.stored_rows

    @property
    def stored_rows(self) -> np.ndarray:
        """The `rows`, for upkeep that does not count as reading the buffer."""
        return self._rows[: self._size]

    @property
    def labels(self) -> np.ndarray:
        return self._labels[: self._size]

    def holds_any(self, rows: np.ndarray) -> bool:
        return bool(np.isin(self.stored_rows, rows).any())

    def put(
        self, slots: np.ndarray, rows: np.ndarray, labels: np.ndarray, logits: Tensor | None = None
    ) -> None:
        """Fill distinct slots, which are taken ones or the next free ones."""
        size = self._size + int((slots >= self._size).sum())
        if size > self.capacity or (slots >= size).any():
            raise IndexError(f"slots {slots} are not free in a buffer of {self.capacity}")
        self._size = size
        self._rows[slots], self._labels[slots] = rows, labels
        if logits is not None:
            if self.logits is None:
                self.logits = logits.new_zeros(self.capacity, logits.shape[1])
            self.logits[on_device_of(logits, slots)] = logits.detach()

    def keep(self, slots: np.ndarray) -> None:
        """Drop all other exemplars. The kept ones move to the front, in this order."""
        logits = None if self.logits is None else self.logits[on_device_of(self.logits, slots)]
        kept = self.stored_rows[slots], self.labels[slots], logits
        self._size = 0
        self.put(np.arange(len(slots)), *kept)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": torch.tensor(self.stored_rows),
            "labels": torch.tensor(self.labels),
            "logits": None if self.logits is None else self.logits[: self._size].clone(),
        }

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        rows, labels, logits = state["rows"].numpy(), state["labels"].numpy(), state["logits"]
        self._size = 0
        self.put(np.arange(len(rows)), rows, labels, None if logits is None else logits.to(device))


@dataclass(frozen=True)
class ReplayBatch(Batch):
    """A batch of exemplars, with their slots and stored logits."""

    slots: np.ndarray
    logits: Tensor | None  # those stored with the exemplars


class Memory:
    """A learner's buffer, the batches drawn from it, and a tally of what was offered to it."""

    def __init__(
        self,
        settings: BufferSettings,
        policy: BufferPolicy,
        images: DeviceImages,
        tasks: list[Task],
        rng: RngStreams,
    ) -> None:
        self.buffer = Buffer(settings.size)
        self.replayable = self.buffer if settings.replay_from == "live" else Buffer(settings.size)
        self.offers = 0  # of admitted examples, in the whole run
        self.offered = np.zeros(tasks[0].classes, dtype=np.int64)  # per class, in this task
        self.admitted = np.zeros(tasks[0].classes, dtype=np.int64)
        self.policy, self._traces = policy, Traces(policy.run.network)
        self.overrules_learner = settings.policy != LEARNERS_OWN  # the user has named a policy
        self.unselected = 0  # exemplars that were stored without the policy
        self._settings = settings
        # For each class: the first class of its task, and the number of classes there.
        spans = np.array([(task.past, len(task.current)) for task in tasks])
        self._task_spans = spans[task_numbers(tasks)]
        self._images = images
        self._rng = rng

    @property
    def held(self) -> np.ndarray:
        """Exemplars per class, by the labels that they were stored under."""
        return np.bincount(self.buffer.labels, minlength=len(self.offered))

    def per_class(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._images.host_labels[rows], minlength=len(self.offered))

    def begin_task(self) -> None:
        if self.replayable is not self.buffer:
            self.replayable.load_state_dict(self.buffer.state_dict(), self._images.device)
        self.offered[:] = self.admitted[:] = 0

    def draw(self, count: int, rng_name: str) -> ReplayBatch | None:
        """Draw a freshly augmented batch of exemplars.

        Args:
            count: The batch's size, or fewer if the buffer holds fewer.
            rng_name: Any name. Each name has its own random generator.

        Returns:
            The batch, or None while the buffer is empty.
        """
        if not (size := len(self.replayable)):
            return None
        slots = self._rng.host(rng_name).choice(size, min(count, size), replace=False)
        return self.replay(slots, rng_name)

    def replay(self, slots: np.ndarray, rng_name: str) -> ReplayBatch:
        """A freshly augmented batch of the exemplars in these slots."""
        source, generator = self.replayable, self._rng.device(f"{rng_name} augmentation")
        batch = self._images.batch(source.rows[slots], generator, source.labels[slots])
        logits = source.logits
        stored = None if logits is None else logits[on_device_of(logits, slots)]
        return ReplayBatch(batch.images, batch.labels, batch.rows, slots, stored)

    def exemplars(self, slots: np.ndarray, source: Buffer | None = None) -> Batch:
        """The exemplars in these slots as they were stored, without augmentation."""
        source = self.buffer if source is None else source
        return self._images.batch(source.rows[slots], labels=source.labels[slots])

    def screen(self, rows: np.ndarray, admitted: Tensor | None) -> np.ndarray:
        """The positions of the examples that RAER lets through. Only these count as offers."""
        passed = np.arange(len(rows)) if admitted is None else on_host(admitted).nonzero()[0]
        self.offered += self.per_class(rows)
        self.admitted += self.per_class(rows[passed])
        self.offers += len(passed)
        return passed

    def offer(
        self, rows: np.ndarray, admitted: Tensor | None, logits: Tensor | None = None
    ) -> np.ndarray:
        """Offer the rows that RAER admitted to the policy. Returns the slots of those it takes."""
        buffer, earlier, held = self.buffer, self.offers, len(self.buffer)
        passed = self.screen(rows, admitted)
        if not len(passed):
            return passed
        pool = np.concatenate([buffer.stored_rows, rows[passed]])
        labels = np.concatenate([buffer.labels, self._images.host_labels[rows[passed]]])
        positions, slots = self._select(Offer(pool, labels, held, buffer.capacity, earlier))
        moves = (positions < held) & (positions != np.arange(len(positions)))
        if len(positions) < held or moves.any():
            buffer.keep(np.where(positions < held, positions, 0))  # 0 is about to be replaced
        chosen = passed[positions[slots] - held]
        self._store(
            slots, rows[chosen], None if logits is None else logits[on_device_of(logits, chosen)]
        )
        return slots

    def _select(self, offer: Offer) -> Selection:
        """The policy's selection, checked."""
        name = f"buffer.policy {self._settings.policy}"
        with self._traces.refused(name):
            selection = self.policy.select(offer)
        if not isinstance(selection, Selection):
            raise InputError(f"{name}: `select` must return offer.keep(positions)")
        positions = selection.positions
        is_outside = (positions < 0) | (positions >= len(offer))
        if is_outside.any() or (np.bincount(positions) > 1).any():
            raise InputError(f"{name} must keep distinct positions from 0 to {len(offer) - 1}")
        if len(positions) > offer.capacity:
            raise InputError(
                f"{name} kept {len(positions)} examples, but buffer.size is {offer.capacity}"
            )
        return selection

    def append(self, rows: np.ndarray, logits: Tensor | None = None) -> None:
        self.put(len(self.buffer) + np.arange(len(rows)), rows, logits)

    def put(self, slots: np.ndarray, rows: np.ndarray, logits: Tensor | None = None) -> None:
        """Store rows in these slots, as a learner with a policy of its own does."""
        self.unselected += len(rows)
        self._store(slots, rows, logits)

    def _store(self, slots: np.ndarray, rows: np.ndarray, logits: Tensor | None) -> None:
        """Store rows, with a wrong label of the same task for the share `buffer.poison`."""
        labels = self._images.host_labels[rows]
        if self._settings.poison:
            generator, (first, width) = self._rng.host("poison"), self._task_spans[labels].T
            poisoned = generator.random(len(rows)) < self._settings.poison
            labels = first + (labels - first + poisoned * generator.integers(1, width)) % width
        self.buffer.put(slots, rows, labels, logits)

    def state_dict(self) -> dict[str, Any]:
        frozen = None if self.replayable is self.buffer else self.replayable.state_dict()
        return {
            "buffer": self.buffer.state_dict(),
            "at_task_start": frozen,
            "offers": self.offers,
            "offered": torch.tensor(self.offered),
            "admitted": torch.tensor(self.admitted),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer.load_state_dict(state["buffer"], self._images.device)
        if state["at_task_start"]:
            self.replayable.load_state_dict(state["at_task_start"], self._images.device)
        self.offers = state["offers"]
        self.offered, self.admitted = state["offered"].numpy(), state["admitted"].numpy()
