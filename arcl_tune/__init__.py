"""Hyperparameter studies for adversarially robust continual learning."""

import importlib
from typing import TYPE_CHECKING, Any

from arcl_tune.errors import InputError, StudyError

if TYPE_CHECKING:
    from arcl_tune.api import (
        Results,
        confirm,
        diagnose,
        evaluate,
        export,
        init,
        plan,
        report,
        search,
        status,
        sweep,
        train,
    )

__all__ = [
    "InputError",
    "Results",
    "StudyError",
    "confirm",
    "diagnose",
    "evaluate",
    "export",
    "init",
    "plan",
    "report",
    "search",
    "status",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, so that `arcl_tune.core` imports without the study's libraries.
    if name in __all__:
        return getattr(importlib.import_module("arcl_tune.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
