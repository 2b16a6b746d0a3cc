"""A learner's memory: the buffer, the batches drawn from it, and a tally of what entered."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.settings import BufferSettings
from arcl_tune.core.batches import Batch, DeviceImages
from arcl_tune.core.buffer import ReservoirBuffer
from arcl_tune.core.streams import Streams


class Memory:
    def __init__(
        self, settings: BufferSettings, images: DeviceImages, classes: int, streams: Streams
    ) -> None:
        self.buffer = ReservoirBuffer(settings)
        self.offered = np.zeros(classes, dtype=np.int64)  # per class, during the present task
        self.admitted = np.zeros(classes, dtype=np.int64)
        self._images = images
        self._streams = streams

    @property
    def held(self) -> np.ndarray:
        return self.per_class(self.buffer.rows)

    def per_class(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._images.host_labels[rows], minlength=len(self.offered))

    def begin_task(self) -> None:
        self.buffer.begin_task()
        self.offered[:] = self.admitted[:] = 0

    def draw(self, count: int, stream: str) -> Batch | None:
        """A freshly augmented batch, drawn with the named stream; None while there is none."""
        if len(self.buffer.replayable) == 0:
            return None
        rows = self.buffer.draw(count, self._streams.host(stream))
        return self._images.batch(rows, self._streams.device(f"{stream} augmentation"))

    def offer(self, rows: np.ndarray, admitted: Tensor | None) -> None:
        """A rejected example is no offer to the reservoir, and does not raise its count."""
        self.offered += self.per_class(rows)
        if admitted is not None:
            rows = rows[admitted.cpu().numpy()]
        self.admitted += self.per_class(rows)
        self.buffer.offer(rows, self._streams.host("buffer"))

    def state_dict(self) -> dict[str, Any]:
        return {
            "buffer": self.buffer.state_dict(),
            "offered": torch.tensor(self.offered),
            "admitted": torch.tensor(self.admitted),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer.load_state_dict(state["buffer"])
        self.offered, self.admitted = state["offered"].numpy(), state["admitted"].numpy()
