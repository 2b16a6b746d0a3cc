"""The `sweep` command: train every cell of a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike
from arcl_tune.api.launch import run_study
from arcl_tune.config.study_file import Options, StudySource, load_sweep


def sweep(
    file: StudySource,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | str | None = None,
    split: str | None = None,
    name: str | None = None,
    root: PathLike = "studies",
    address: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Run or resume every variant × grid point × seed of a study file, or of such a dict."""
    spec = load_sweep(file, Options(preset, overrides, seeds=seeds, name=name, split=split))
    return run_study(spec, Path(root), address, progress, report)
