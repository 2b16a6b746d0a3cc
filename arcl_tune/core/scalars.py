"""The numbers that methods log, as a mean for each epoch."""

import math
import re
from typing import Any

import torch
from torch import Tensor

from arcl_tune.errors import InputError

_NAME = re.compile(r"\w[\w.-]{0,99}(/\w[\w.-]{0,99})?")  # also a valid name in MLflow
_MOST_NAMES = 100

Series = dict[str, list[float | None]]
"""By name: the mean in each epoch of a task, or None where there is no finite one."""


class ScalarLog:
    """Sums that stay on their device until the epoch ends, so that logging never waits."""

    def __init__(self) -> None:
        self.series: Series = {}
        self._sums: dict[str, tuple[Tensor, int]] = {}

    def begin_epoch(self, epoch: int) -> None:
        self._sums = {}
        if epoch == 0:
            self.series = {}

    def add(self, name: str, value: float | Tensor) -> None:
        mean = torch.as_tensor(value).detach().double().mean()
        if name in self._sums:
            total, count = self._sums[name]
            self._sums[name] = total + mean, count + 1
            return
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a logged number: use up to 100 letters, digits, _, . and -"
            )
        if len({name, *self._sums, *self.series}) > _MOST_NAMES:
            raise InputError(f"a task can log at most {_MOST_NAMES} names, and {name} is one more")
        self._sums[name] = mean, 1

    def end_epoch(self, epoch: int) -> None:
        means = {name: float(total) / count for name, (total, count) in self._sums.items()}
        for name in self.series | means:
            mean = means.get(name, math.nan)
            earlier = self.series.setdefault(name, [None] * epoch)
            earlier.append(mean if math.isfinite(mean) else None)

    def state_dict(self) -> dict[str, Any]:
        return {name: list(means) for name, means in self.series.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.series = {name: list(means) for name, means in state.items()}
