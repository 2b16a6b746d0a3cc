"""Hyperparameter studies for adversarially robust continual learning."""

import importlib
from typing import TYPE_CHECKING, Any

from arcl_tune.errors import InputError, StudyError

if TYPE_CHECKING:
    from arcl_tune.analysis.results import Results
    from arcl_tune.api.confirm import confirm
    from arcl_tune.api.diagnose import diagnose
    from arcl_tune.api.evaluate import evaluate
    from arcl_tune.api.export import export
    from arcl_tune.api.init import init
    from arcl_tune.api.plan import plan
    from arcl_tune.api.report import report
    from arcl_tune.api.search import search
    from arcl_tune.api.status import status
    from arcl_tune.api.sweep import sweep
    from arcl_tune.api.train import train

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
        module = "analysis.results" if name == "Results" else f"api.{name}"
        return getattr(importlib.import_module(f"arcl_tune.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
