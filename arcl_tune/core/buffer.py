"""The replay buffer."""

from typing import Any

import numpy as np
import torch

from arcl_tune.config.settings import BufferSettings


class ReservoirBuffer:
    """Holds rows of the training set, which is on the device already and never augmented."""

    def __init__(self, settings: BufferSettings) -> None:
        self.capacity = settings.size
        self._is_live = settings.replay_from == "live"
        self._slots = np.zeros(settings.size, dtype=np.int64)
        self._offers = 0
        self._at_task_start = self.rows.copy()

    @property
    def rows(self) -> np.ndarray:
        return self._slots[: self._offers]

    @property
    def replayable(self) -> np.ndarray:
        return self.rows if self._is_live else self._at_task_start

    def begin_task(self) -> None:
        self._at_task_start = self.rows.copy()

    def offer(self, rows: np.ndarray, generator: np.random.Generator) -> None:
        earlier = self._offers + np.arange(len(rows))
        slots = np.where(earlier < self.capacity, earlier, generator.integers(earlier + 1))
        kept = slots < self.capacity
        self._slots[slots[kept]] = rows[kept]  # of two offers to one slot, NumPy keeps the later
        self._offers += len(rows)

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        rows = self.replayable
        return generator.choice(rows, min(count, len(rows)), replace=False)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": torch.tensor(self.rows),
            "offers": self._offers,
            "at_task_start": torch.tensor(self._at_task_start),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._offers = state["offers"]
        self.rows[:] = state["rows"].numpy()
        self._at_task_start = state["at_task_start"].numpy()
