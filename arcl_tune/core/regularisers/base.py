"""The contract between a regulariser and the training loop."""

from abc import ABC, abstractmethod

from torch import Tensor

from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Method


class Regulariser(Method, ABC):
    def begin_network(self) -> None:
        """Called when the network has its initial weights; not when a run resumes."""

    @abstractmethod
    def penalty(self, stream: Batch) -> Tensor | None:
        """What to add to this step's loss."""
