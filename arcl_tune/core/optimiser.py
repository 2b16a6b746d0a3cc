"""The optimiser, and the learning rate of each epoch. Both restart with every task."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import nn

from arcl_tune.config.settings import Settings
from arcl_tune.config.training import TrainSettings

_LOWEST_STABLE_RATE = 5e-5


def build_optimiser(
    train: TrainSettings, decayed: Iterable[nn.Module], undecayed: Iterable[nn.Module]
) -> torch.optim.Optimizer:
    """The optimiser of these modules' parameters, with weight decay on the first ones only."""
    first = dict.fromkeys(nn.ModuleList(decayed).parameters())
    others = [weight for weight in nn.ModuleList(undecayed).parameters() if weight not in first]
    groups: list[dict[str, Any]] = [
        {"params": list(first), "weight_decay": train.weight_decay},
        {"params": others, "weight_decay": 0},
    ]
    if train.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=train.lr, momentum=train.momentum)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[train.optimizer](groups, train.lr)


def scheduled_rate(settings: Settings, task_number: int, epoch: int) -> float:
    """An epoch's learning rate. Tasks count from 1, and epochs from 0."""
    train, rate = settings.train, settings.train.lr
    if settings.ssgd.enabled:
        rate = max(rate * settings.ssgd.lr_decay**task_number, min(rate, _LOWEST_STABLE_RATE))
    if train.schedule == "cosine":
        return rate * _cosine_factors(train.epochs)[epoch]
    shares = [] if train.lr_drops == "none" else map(float, train.lr_drops.split(","))
    drops = sum(epoch / train.epochs >= share for share in shares)
    return rate * train.lr_drop_factor**drops


@cache
def _cosine_factors(epochs: int) -> list[float]:
    """The rates of torch's cosine annealing from 1, as a table in which a resumed run can look."""
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    schedule, factors = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs), []
    for _ in range(epochs):
        factors.append(optimiser.param_groups[0]["lr"])
        optimiser.step()
        schedule.step()
    return factors
