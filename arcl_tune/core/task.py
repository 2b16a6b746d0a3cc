"""Tasks, and their sequence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """A group of classes that are learnt together.

    Attributes:
        current: The task's classes. Lower ones are past, and higher ones are future.
        classes: The number of classes in all tasks.
    """

    current: range
    classes: int

    @property
    def past(self) -> int:
        """The number of classes in earlier tasks."""
        return self.current.start

    @property
    def seen(self) -> int:
        """The number of classes in this task and earlier ones."""
        return self.current.stop

    @property
    def future(self) -> int:
        """The number of classes in later tasks."""
        return self.classes - self.seen


def task_sequence(classes: int, count: int) -> list[Task]:
    width = classes // count
    return [Task(range(first, first + width), classes) for first in range(0, classes, width)]
