"""How `data.tasks` divides the classes, and what cannot run on such tasks."""

from arcl_tune.config.section import Conflicts
from arcl_tune.config.settings import Settings


def task_sizes(tasks: int | str, classes: int) -> list[int]:
    """The number of classes in each task. `tasks` is their count, or their sizes with commas."""
    if isinstance(tasks, int):
        return [classes // tasks] * tasks
    return [int(size) for size in tasks.split(",")]


def class_conflicts(settings: Settings, classes: int) -> Conflicts:
    """The conflicts that depend on the number of classes, which may take reading the data."""
    learner, buffer = settings.learner, settings.buffer
    if problem := uneven_tasks(classes, settings.data.tasks):
        yield ("data.tasks", "data.name"), problem
    if learner.balances_classes and 0 < buffer.size < classes:
        yield (
            ("buffer.size", "learner.name"),
            f"learner {learner.name} gives every class an equal share of the buffer, so "
            f"buffer.size must be at least {classes}, not {buffer.size}",
        )
    if buffer.poison and settings.data.tasks == classes:
        yield (
            ("buffer.poison", "data.tasks"),
            "buffer.poison swaps a label for another of its task, and these tasks have one class",
        )


def uneven_tasks(classes: int, tasks: int) -> str | None:
    """Why the classes cannot be split into this many tasks; None if they can."""
    if classes % tasks == 0:
        return None
    divisors = ", ".join(str(count) for count in range(1, classes + 1) if classes % count == 0)
    return f"{classes} classes do not divide into {tasks} equal tasks; data.tasks can be {divisors}"
