"""An epoch's training accuracy, from logits that the steps compute anyway."""

from itertools import compress

import torch
from torch import Tensor

from arcl_tune.core.batches import Batch


class TrainingAccuracy:
    """Counts the stream's examples whose highest raw logit of a seen class is their label's.

    A step counts once, with the first logits of a batch that starts with the stream's images. It
    is left out if the learner has changed those, as CutMix does, since their labels may then be
    untrue. Nothing waits for the device until `percent`.
    """

    def __init__(self) -> None:
        self._stream: Batch | None = None
        self._version = self._seen = 0
        self._predictions: list[Tensor] = []
        self._labels: list[Tensor] = []
        self._is_altered: dict[int, Tensor] = {}  # by counted step

    def begin_epoch(self, seen: int) -> None:
        self._seen, self._predictions, self._labels, self._is_altered = seen, [], [], {}

    def begin_step(self, stream: Batch) -> None:
        self._stream, self._version = stream, stream.images._version  # it counts writes in place

    def end_step(self) -> None:
        self._stream = None

    def add(self, batch: Batch, logits: Tensor) -> None:
        """Count the logits of a batch, or of its adversarial images, if it holds the stream."""
        if (stream := self._stream) is None or stream.images._version != self._version:
            return
        count = len(stream)
        if batch.images is not stream.images:
            first = batch.images[:count]
            has_its_rows = batch.rows[:count].tobytes() == stream.rows.tobytes()
            if not has_its_rows or first.shape != stream.images.shape:
                return
            self._is_altered[len(self._labels)] = (first != stream.images).any()
        self._predictions.append(logits.detach()[:count, : self._seen].argmax(dim=1))
        self._labels.append(stream.labels)
        self._stream = None

    def percent(self) -> float | None:
        """The accuracy since the epoch began, or None if no step has counted."""
        flags = torch.stack([*self._is_altered.values()]).tolist() if self._is_altered else []
        altered = set(compress(self._is_altered, flags))
        if not (steps := [step for step in range(len(self._labels)) if step not in altered]):
            return None
        predictions, labels = (
            torch.cat([each[step] for step in steps]) for each in (self._predictions, self._labels)
        )
        return 100 * int((predictions == labels).sum()) / len(labels)
