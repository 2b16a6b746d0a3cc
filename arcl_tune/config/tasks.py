"""How `data.tasks` divides the classes, and what cannot run on such tasks."""

from typing import TYPE_CHECKING

from arcl_tune.config.section import Conflicts

if TYPE_CHECKING:
    from arcl_tune.config.settings import Settings


def task_sizes(tasks: int | str, classes: int) -> list[int]:
    """The number of classes in each task. `tasks` is their count, or their sizes with commas."""
    if isinstance(tasks, int):
        return [classes // tasks] * tasks
    return [int(size) for size in tasks.split(",")]


def task_count(tasks: int | str) -> int:
    """How many tasks a value of `data.tasks` gives."""
    return tasks if isinstance(tasks, int) else len(tasks.split(","))


def class_conflicts(settings: "Settings", classes: int) -> Conflicts:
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
    if buffer.poison and 1 in task_sizes(settings.data.tasks, classes):
        yield (
            ("buffer.poison", "data.tasks"),
            "buffer.poison swaps a label for another of its task, and a task here has one class",
        )


def uneven_tasks(classes: int, tasks: int | str) -> str | None:
    """Why the classes cannot be split into these tasks; None if they can."""
    if isinstance(tasks, str):
        total = sum(task_sizes(tasks, classes))
        problem = f"the tasks' sizes {tasks} sum to {total}, but the data has {classes} classes"
        return None if total == classes else problem
    if classes % tasks == 0:
        return None
    divisors = ", ".join(str(count) for count in range(1, classes + 1) if classes % count == 0)
    return (
        f"{classes} classes do not divide into {tasks} equal tasks; data.tasks can be {divisors}, "
        "or a list of each task's number of classes"
    )
