"""An epoch's training accuracy, from logits that the steps compute anyway.

On a small network, even a few tensor operations would be a hundredth of a step. A step therefore
only keeps its logits, and many steps are counted at once.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from arcl_tune.core.batches import Batch

_STEPS_COUNTED_AT_ONCE = 64


class _Kept:
    """A tensor, with the means to tell whether it has been written to since."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._version = tensor, None if tensor.is_inference() else tensor._version

    @property
    def is_intact(self) -> bool:
        return self._version is not None and self.tensor._version == self._version


@dataclass(frozen=True)
class _Stream(Batch):
    """A step's stream, or a batch that was joined to its end."""

    _images: _Kept | None = None  # which begin with the stream's
    _labels: _Kept | None = None  # of the stream alone

    @property
    def _is_unchanged(self) -> bool:
        return bool(self._images and self._images.tensor is self.images and self._images.is_intact)

    def joined(self, other: Batch) -> Batch:
        whole = super().joined(other)
        images = _Kept(whole.images) if self._is_unchanged else None
        return _Stream(whole.images, whole.labels, whole.rows, images, self._labels)


class TrainingAccuracy:
    """Counts the stream's examples whose highest raw logit of a seen class is their label's.

    A step counts once, with the first logits of a batch that starts with the stream. It is left
    out if the learner has changed those images, as CutMix does, since their labels may be untrue.
    """

    def __init__(self) -> None:
        self._labels: _Kept | None = None  # of the step that is under way, until it has counted
        self._steps: list[tuple[_Kept, _Kept]] = []  # logits and labels
        self._hits: list[Tensor] = []
        self._examples = self._seen = 0

    def begin_epoch(self, seen: int) -> None:
        self._steps, self._hits, self._examples, self._seen = [], [], 0, seen

    def begin_step(self, stream: Batch) -> Batch:
        """Return the stream as a batch that `add` can recognise."""
        images, self._labels = _Kept(stream.images), _Kept(stream.labels)
        return _Stream(stream.images, stream.labels, stream.rows, images, self._labels)

    def add(self, batch: Batch, logits: Tensor) -> None:
        """Keep the logits of a batch, or of its adversarial images, if it holds the stream."""
        labels = self._labels
        if labels and type(batch) is _Stream and batch._labels is labels and batch._is_unchanged:
            self._steps.append((_Kept(logits.detach()), labels))
            self._labels = None

    def end_step(self) -> None:
        self._labels = None
        if len(self._steps) >= _STEPS_COUNTED_AT_ONCE:
            self._count()

    def percent(self) -> float | None:
        """The accuracy since the epoch began, or None if no step has counted. This waits."""
        self._count()
        return 100 * sum(map(int, self._hits)) / self._examples if self._examples else None

    def _count(self) -> None:
        steps = [(h.tensor, y.tensor) for h, y in self._steps if h.is_intact and y.is_intact]
        self._steps = []
        if steps and self._seen:
            logits = torch.cat([h[: y.shape[0], : self._seen] for h, y in steps])
            labels = torch.cat([y for _, y in steps])
            self._hits.append((logits.argmax(dim=1) == labels).sum())
            self._examples += labels.shape[0]
