"""The `search` command: Optuna proposes trials, and Ray Tune trains them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike
from arcl_tune.api.launch import run_study
from arcl_tune.config.study_file import Options, StudySource, load_search


def search(
    file: StudySource,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    trials: int | None = None,
    seeds: Sequence[int] | str | None = None,
    name: str | None = None,
    root: PathLike = "studies",
    address: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Run or resume the search in a study file, or in a dict of the same shape.

    Failed runs do not raise; see `Results.is_complete` and `Results.counts`.
    """
    spec = load_search(file, Options(preset, overrides, trials, seeds, name))
    return run_study(spec, Path(root), address, progress, report)
