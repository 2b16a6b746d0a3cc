"""One stage of training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """Classes below `current` are past, and those above it future."""

    current: range
    classes: int

    @property
    def past(self) -> int:
        return self.current.start

    @property
    def seen(self) -> int:
        return self.current.stop

    @property
    def future(self) -> int:
        return self.classes - self.seen


def task_sequence(classes: int, count: int) -> list[Task]:
    width = classes // count
    return [Task(range(first, first + width), classes) for first in range(0, classes, width)]
