"""Commands that read a study, and run none of its plug-ins."""

from pathlib import Path

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike
from arcl_tune.study.store.folder import StudyFolder


def status(study: PathLike) -> Results:
    """Read a study as it stands, finished or not. Nothing is written."""
    folder = StudyFolder(Path(study))
    return Results(folder.path, folder.snapshot(), folder.is_running)
