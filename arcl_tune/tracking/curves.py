"""A run's curves, as MLflow's points."""

from datetime import datetime

from arcl_tune.metrics import mean_accuracy
from arcl_tune.study.store.records import RunRecord

MetricPoint = tuple[str, float, int, int]
"""A metric's name, value, time in milliseconds and step. MLflow ignores an exact repeat."""


def curves(run: RunRecord) -> list[MetricPoint]:
    points = []
    for step, task in enumerate(run.tasks, start=1):
        values = {
            f"curve/{run.split}/{name}_accuracy": mean_accuracy(row, run.task_classes)
            for name, row in task.accuracies.items()
        }
        values["curve/train/loss"] = task.loss
        if offered := sum(task.offered):
            values["curve/buffer/admitted_percent"] = 100 * sum(task.admitted) / offered
            values["curve/buffer/classes"] = sum(count > 0 for count in task.buffer)
        time = milliseconds(task.ended_at)
        points += [(name, float(value), time, step) for name, value in values.items()]
        points += [
            (f"curve/logged/{name}", mean, time, (step - 1) * len(means) + epoch)
            for name, means in task.scalars.items()
            for epoch, mean in enumerate(means, start=1)
            if mean is not None
        ]
    return points


def milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
