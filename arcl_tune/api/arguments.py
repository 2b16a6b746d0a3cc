"""Checks of the arguments that several commands take. Errors name the command line's option."""

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from arcl_tune.config import scalars
from arcl_tune.config.key import Key
from arcl_tune.config.keys import KEYS, Values
from arcl_tune.config.nodes import from_python
from arcl_tune.errors import InputError

if TYPE_CHECKING:
    import torch

    from arcl_tune.study.setup.code_changes import OnNewCode

PathLike = str | os.PathLike[str]


def to_choice(value: str, option: str, choices: Collection[str]) -> str:
    return from_python(value, option).scalar(lambda text: scalars.to_choice(text, choices))


def to_count(value: int, option: str) -> int:
    return Key.of(Annotated[int, Field(ge=1, le=10**9)]).read(from_python(value, option))


def to_code_choice(retrain: bool, keep_runs: bool) -> "OnNewCode":
    if retrain and keep_runs:
        raise InputError("--retrain and --keep-runs exclude each other; give one of them")
    return "retrain" if retrain else "keep" if keep_runs else "stop"


def read_data_path(overrides: Mapping[str, Any] | None) -> Values:
    """Parse --set for a command on trained runs, where only data.path may be given."""
    given = from_python(overrides, "--set").dotted(KEYS)
    for key in given.keys() - {"data.path"}:
        raise given[key].error("a trained run keeps its settings; only data.path may change")
    return {key: KEYS[key].read(node) for key, node in given.items()}


def choose_device(name: str | None) -> "torch.device":
    """The named device, or else a GPU if there is one. A GPU that torch cannot use is refused."""
    import torch

    from arcl_tune.core import hardware

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if hardware.has_gpu() else ["cpu"]
    if name is not None and name.lower() not in available:
        raise InputError(f"--device: {name!r} was not found; choose from {', '.join(available)}")
    device = torch.device((name or available[0]).lower())
    if device.type == "cuda" and (fault := hardware.device_fault(device)):
        raise InputError(f"{fault} To use the CPU, add --device cpu.")
    return device
