"""What learners, defenses, buffer policies and regularisers have in common."""

from typing import TYPE_CHECKING, ClassVar

from torch import Tensor, nn

from arcl_tune.config.section import Section

if TYPE_CHECKING:
    from arcl_tune.core.context import Context


class Method(nn.Module):
    """The base class of every method: a module whose state is checkpointed.

    Keep any state in buffers, parameters or submodules that are made in `__init__`.

    Args:
        settings: The method's settings, kept as `self.settings`. Annotate that attribute with
            your own settings class to add settings.
        run: The parts of the run, kept as `self.run`.
    """

    is_in_final_state: ClassVar[bool] = True  # False saves disk, if only training reads the state

    def __init__(self, settings: Section, run: "Context") -> None:
        super().__init__()
        self.settings = settings
        self.run = run

    def begin_network(self) -> None:
        """Prepare for a network that has its initial weights. A resumed run does not call this."""

    def begin_task(self) -> None:
        """Prepare for a task. The trainer calls this before the task's first epoch."""

    def end_step(self) -> None:
        """Finish a step. The weights have moved, and still have their gradients."""

    def end_task(self) -> None:
        """Finish a task. The trainer calls this after its last epoch, before its evaluation."""

    def log(self, name: str, value: float | Tensor) -> None:
        """Record a number, or a tensor's mean. The run keeps each epoch's mean of each name."""
        self.run.scalars.add(name, value)
