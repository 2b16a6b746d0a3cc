"""The Python interface. Each command of the same name is a thin layer over one of these."""

from arcl_tune.analysis.results import Results
from arcl_tune.api.checking import confirm, diagnose, evaluate
from arcl_tune.api.planning import plan
from arcl_tune.api.reading import export, report, status
from arcl_tune.api.starting import init
from arcl_tune.api.training import search, sweep, train

__all__ = [
    "Results",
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
