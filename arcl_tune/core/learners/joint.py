"""The upper bound: all tasks pooled, for one task's number of epochs."""

from arcl_tune.config.learners import JointSettings
from arcl_tune.core.learners.sgd import Sgd
from arcl_tune.core.task import Task


class Joint(Sgd):
    """A learner with one task, which holds every class."""

    settings: JointSettings

    @staticmethod
    def schedule(tasks: list[Task]) -> list[Task]:
        classes = tasks[0].classes
        return [Task(range(classes), classes)]
