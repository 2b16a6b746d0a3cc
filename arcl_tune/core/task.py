"""Tasks, and their sequence."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from arcl_tune.config.tasks import task_sizes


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


def task_sequence(classes: int, tasks: int | str) -> list[Task]:
    """The tasks that a value of `data.tasks` stands for."""
    edges = accumulate(task_sizes(tasks, classes), initial=0)
    return [Task(range(first, stop), classes) for first, stop in pairwise(edges)]


def task_numbers(tasks: list[Task]) -> np.ndarray:
    """For each class, the position of its task."""
    return np.repeat(np.arange(len(tasks)), [len(task.current) for task in tasks])
