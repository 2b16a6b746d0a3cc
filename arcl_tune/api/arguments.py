"""Arguments of the Python interface, checked as the command line's are."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from arcl_tune.config import scalars
from arcl_tune.config.nodes import from_python
from arcl_tune.errors import InputError

if TYPE_CHECKING:
    import torch

PathLike = str | os.PathLike[str]


def to_choice(value: str, option: str, choices: Collection[str]) -> str:
    return from_python(value, option).scalar(lambda text: scalars.to_choice(text, choices))


def to_count(value: int, option: str) -> int:
    return from_python(value, option).scalar(lambda text: scalars.to_int_between(text, 1, 10**9))


def choose_device(name: str | None) -> "torch.device":
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if torch.cuda.is_available() else ["cpu"]
    if name is not None and name.lower() not in available:
        raise InputError(f"--device: {name!r} is not here; choose from {', '.join(available)}")
    return torch.device((name or available[0]).lower())
