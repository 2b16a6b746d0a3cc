"""The replay buffer's slots."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from arcl_tune.core.batches import on_device_of


class Buffer:
    """Holds rows of the training set, which is on the device already and never augmented.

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
        return self._rows[: self._size]

    @property
    def labels(self) -> np.ndarray:
        return self._labels[: self._size]

    def holds_any(self, rows: np.ndarray) -> bool:
        return bool(np.isin(self._rows[: self._size], rows).any())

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
        kept = self.rows[slots], self.labels[slots], logits
        self._size = 0
        self.put(np.arange(len(slots)), *kept)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": torch.tensor(self._rows[: self._size]),
            "labels": torch.tensor(self.labels),
            "logits": None if self.logits is None else self.logits[: self._size].clone(),
        }

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        rows, labels, logits = state["rows"].numpy(), state["labels"].numpy(), state["logits"]
        self._size = 0
        self.put(np.arange(len(rows)), rows, labels, None if logits is None else logits.to(device))


def reservoir_slots(
    earlier_offers: int, count: int, capacity: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Which of `count` new offers enter a reservoir, and at which slots."""
    earlier = earlier_offers + np.arange(count)
    slots = np.where(earlier < capacity, earlier, generator.integers(earlier + 1))
    winners = dict(zip(slots.tolist(), range(count), strict=True))  # the later of two offers
    entering = np.array([index for slot, index in winners.items() if slot < capacity], np.int64)
    return entering, slots[entering]
