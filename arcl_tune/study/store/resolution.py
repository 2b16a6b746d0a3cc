"""How far one scored image can move a metric."""

from collections.abc import Sequence
from fractions import Fraction
from math import lcm, sqrt

from arcl_tune.metrics import TaskClasses

_MOST_IMAGES = 10**6  # in one task


def mean_accuracy_step(images: Sequence[float], classes: TaskClasses = None) -> float:
    """The most points by which one image moves a mean over the first tasks, with these images."""
    weights = classes[: len(images)] if classes else [1] * len(images)
    return 100 / (sum(weights) * min(n / weight for n, weight in zip(images, weights, strict=True)))


def incremental_step(images: Sequence[float], classes: TaskClasses) -> float:
    """The most points by which one image, in one evaluation, moves AIA."""
    after_each_task = (images[: task + 1] for task in range(len(images)))
    return max(mean_accuracy_step(so_far, classes) for so_far in after_each_task) / len(images)


def geometric_mean_step(clean: float, robust: float, step: float) -> float:
    """The most points by which one image moves balanced FAA. It can move both accuracies."""
    moved = (
        sqrt(min(100, max(0, clean + change)) * min(100, max(0, robust + change)))
        for change in (step, -step)
    )
    return max(abs(value - sqrt(clean * robust)) for value in moved)


def estimated_images(rows: Sequence[Sequence[float]]) -> list[int]:
    """Each task's number of images, from rows of accuracies in percent; empty if they hide it.

    A task's count is a multiple of its accuracies' common denominator. Tasks are of about one
    size, so the multiple nearest to the largest denominator is taken.
    """
    denominators = [1] * max(map(len, rows), default=0)
    for row in rows:
        for task, accuracy in enumerate(row):
            share = Fraction(accuracy / 100).limit_denominator(_MOST_IMAGES)
            denominators[task] = lcm(denominators[task], share.denominator)
    if not 1 < (largest := max(denominators, default=1)) <= _MOST_IMAGES:
        return []
    return [each * round(largest / each) for each in denominators]
