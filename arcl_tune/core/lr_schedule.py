"""The learning rate of each epoch. Its schedule restarts with every task."""

from arcl_tune.config.settings import Settings

_LOWEST_STABLE_RATE = 5e-5


def scheduled_rate(settings: Settings, task_number: int, epoch: int) -> float:
    """An epoch's learning rate. Tasks count from 1, and epochs from 0."""
    train, rate = settings.train, settings.train.lr
    if settings.ssgd.enabled:
        rate = max(rate * settings.ssgd.lr_decay**task_number, min(rate, _LOWEST_STABLE_RATE))
    shares = [] if train.lr_drops == "none" else map(float, train.lr_drops.split(","))
    drops = sum(epoch / train.epochs >= share for share in shares)
    return rate * train.lr_drop_factor**drops
