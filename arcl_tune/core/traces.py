"""The traces that a method's code must not leave on the network."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from arcl_tune.errors import InputError


class Traces:
    """Refuses code that changes how the network trains behind the training loop's back."""

    def __init__(self, network: nn.Module) -> None:
        self._layers, self._weights = list(network.modules()), list(network.parameters())

    @property
    def has_gradients(self) -> bool:
        return any(weight.grad is not None for weight in self._weights)

    @contextmanager
    def refused(self, who: str, in_step: bool = False) -> Iterator[None]:
        """Run a method's code with autograd on. It must leave each layer in its mode.

        Within a step it must leave no gradient either, since the optimiser would apply that.
        """
        modes = [layer.training for layer in self._layers]
        is_watched = in_step and not self.has_gradients
        with torch.enable_grad():
            yield
        if modes != [layer.training for layer in self._layers]:
            raise InputError(
                f"{who} left run.network in another mode, which would change how it trains; use "
                "run.frozen(), or `with run.network.evaluating():` in place of eval() and train()"
            )
        if is_watched and self.has_gradients:
            raise InputError(
                f"{who} left gradients on run.network within a step, which the optimiser would "
                "apply; use torch.autograd.grad in place of backward()"
            )
