"""The contract between a regulariser and the training loop."""

from abc import ABC, abstractmethod

from torch import Tensor

from arcl_tune.core.batches import Batch
from arcl_tune.core.method import Method


class Regulariser(Method, ABC):
    """The base class of regularisers, which add a penalty to each step's loss.

    Name a subclass as `module:Class` in `regulariser.name`. Its parameters are trained with the
    network's, without weight decay.

    Example:
        >>> class SmallHead(Regulariser):
        ...     def penalty(self, stream):
        ...         return 0.01 * sum(w.square().sum() for w in self.run.network.head.parameters())
    """

    @abstractmethod
    def penalty(self, stream: Batch) -> Tensor | None:
        """Return the scalar to add to the loss of the step on this batch, or None for nothing."""
