"""The contract between a regulariser and the training loop."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Method


class Regulariser(Method, ABC):
    """The base class of regularisers, which add a penalty to each step's loss."""

    is_in_final_state: ClassVar[bool] = False  # its state may be many times the network's size

    def begin_network(self) -> None:
        """Prepare for a network that has its initial weights. A resumed run does not call this."""

    @abstractmethod
    def penalty(self, stream: Batch) -> Tensor | None:
        """Return what to add to this step's loss, or None for nothing."""
