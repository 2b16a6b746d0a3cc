"""The contract between a buffer policy and the memory, and reservoir sampling."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from arcl_tune.config.buffer import BufferPolicySettings
from arcl_tune.core.method import Method
from arcl_tune.errors import InputError


class Selection(NamedTuple):
    """The buffer's next contents, as positions in an `Offer`."""

    positions: np.ndarray  # by slot
    entering: np.ndarray  # the slots that new examples take, in the order of storing


@dataclass(frozen=True)
class Offer:
    """What a buffer policy chooses from: the exemplars that are held, and then the new examples.

    The held ones are in the order of the last selection, and the new ones have passed RAER.
    An example is offered in every epoch, so it may be held already.

    Attributes:
        rows: Where each stands in the training set, which `run.plain_batches(rows)` reads.
        labels: The class of each.
        held: How many of the first are in the buffer now.
        capacity: How many the buffer can hold.
        earlier: How many new examples the run has offered before these.
    """

    rows: np.ndarray
    labels: np.ndarray
    held: int
    capacity: int
    earlier: int

    def __len__(self) -> int:
        return len(self.rows)

    def keep(self, positions: np.ndarray | Tensor | Sequence[int]) -> Selection:
        """Return the selection that holds exactly the examples at these positions, in order."""
        kept = np.asarray(positions.cpu() if isinstance(positions, Tensor) else positions)
        if kept.size and (kept.ndim != 1 or kept.dtype.kind not in "iu"):
            raise InputError(f"offer.keep takes a list of positions, not {kept.dtype} {kept.shape}")
        kept = kept.astype(np.int64).ravel()
        return Selection(kept, np.flatnonzero(kept >= self.held))


class BufferPolicy(Method, ABC):
    """The base class of buffer policies, which choose what enters the buffer and what leaves it.

    Name a subclass as `module:Class` in `buffer.policy`.

    Example:
        >>> class Newest(BufferPolicy):
        ...     def select(self, offer):
        ...         return offer.keep(range(len(offer))[-offer.capacity :])
    """

    settings: BufferPolicySettings

    @abstractmethod
    def select(self, offer: Offer) -> Selection:
        """Choose the buffer's next contents, usually as `offer.keep(positions)`."""


class Reservoir(BufferPolicy):
    """Reservoir sampling (Vitter), which holds a uniform sample of all that was offered."""

    def select(self, offer: Offer) -> Selection:
        count, generator = len(offer) - offer.held, self.run.streams.host("buffer")
        entering, slots = reservoir_slots(offer.earlier, count, offer.capacity, generator)
        positions = np.arange(offer.held + (slots >= offer.held).sum())
        positions[slots] = offer.held + entering
        return Selection(positions, slots)


def reservoir_slots(
    earlier_offers: int, count: int, capacity: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Which of `count` new offers enter a reservoir, and at which slots."""
    earlier = earlier_offers + np.arange(count)
    slots = np.where(earlier < capacity, earlier, generator.integers(earlier + 1))
    winners = dict(zip(slots.tolist(), range(count), strict=True))  # the later of two offers
    entering = np.array([index for slot, index in winners.items() if slot < capacity], np.int64)
    return entering, slots[entering]
