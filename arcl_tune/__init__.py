"""Hyperparameter studies for adversarially robust continual learning.

Each function does what the `arcl-tune` command of the same name does:

    init      Copy the shipped study files to a folder.
    plan      Predict a study's time, memory and disk space.
    search    Search a space of settings with Optuna on Ray Tune.
    sweep     Train every variant and grid point of a table.
    train     Train one run in this process.
    confirm   Retrain the best trials on fresh seeds, and score them on the test split.
    evaluate  Attack trained models with AutoAttack, RayS and other attacks.
    diagnose  Run the papers' analyses on trained models.
    status    Read a study's results.
    report    Write a study's report, with its figures and tables.
    export    Return one row per run, as JSON or CSV.

Two more take a study's results elsewhere:

    load_model  Return a trained run's classifier as a PyTorch module.
    to_optuna   Return a study as an Optuna study, for Optuna's plots and dashboard.

The command `arcl-tune ui` opens the runs in MLflow. To write your own method or backbone, see
`arcl_tune.plugin`, and `arcl_tune.testing` to check it.

Example:
    >>> import arcl_tune
    >>> results = arcl_tune.search("search_spaces/aflc_alpha.yaml")
    >>> results.best["params"]
"""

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
    from arcl_tune.api.load_model import load_model
    from arcl_tune.api.plan import plan
    from arcl_tune.api.report import report
    from arcl_tune.api.search import search
    from arcl_tune.api.status import status
    from arcl_tune.api.sweep import sweep
    from arcl_tune.api.to_optuna import to_optuna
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
    "load_model",
    "plan",
    "report",
    "search",
    "status",
    "sweep",
    "to_optuna",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, so that `arcl_tune.core` imports without the study's libraries.
    if name in __all__:
        module = "analysis.results" if name == "Results" else f"api.{name}"
        return getattr(importlib.import_module(f"arcl_tune.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
