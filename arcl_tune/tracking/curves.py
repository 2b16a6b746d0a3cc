"""A run's curves, as MLflow's points."""

from datetime import datetime

from arcl_tune.metrics import mean_accuracy
from arcl_tune.study.store.curve import TIME
from arcl_tune.study.store.records import RunRecord

MetricPoint = tuple[str, float, int, int]
"""A metric's name, value, time in milliseconds and step. MLflow ignores an exact repeat."""


def curves(run: RunRecord) -> list[MetricPoint]:
    """Every point so far. A point keeps its time and its step as the run goes on or resumes."""
    start = milliseconds(run.started_at) if run.started_at else 0
    times = {epoch: start + round(offset) for epoch, offset in run.curve.values(TIME).items()}
    by_epoch = [
        (f"curve/epoch/{name}", value, times[epoch], epoch)
        for name in run.curve.columns
        if name != TIME
        for epoch, value in run.curve.values(name).items()
    ]
    return _by_task(run) + by_epoch + _logged(run, times)


def _by_task(run: RunRecord) -> list[MetricPoint]:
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
    return points


def _logged(run: RunRecord, times: dict[int, int]) -> list[MetricPoint]:
    """The methods' own numbers. An epoch that the curve lacks has the time of its task's end."""
    tasks = [(task.scalars, milliseconds(task.ended_at)) for task in run.tasks]
    return [
        (f"curve/logged/{name}", mean, time, epoch)
        for done, (scalars, end) in enumerate([*tasks, (run.scalars, None)])
        for name, means in scalars.items()
        for epoch, mean in enumerate(means, start=done * run.settings["train.epochs"] + 1)
        if mean is not None and (time := times.get(epoch, end))
    ]


def milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
