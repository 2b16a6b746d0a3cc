"""The `report` command: write the page, figures and tables of a study."""

from pathlib import Path

from arcl_tune.api.arguments import PathLike
from arcl_tune.errors import InputError
from arcl_tune.study.store.folder import StudyFolder


def report(study: PathLike, *, out: PathLike | None = None) -> Path:
    """Write the study's report, finished or not, to STUDY/report or to `out`. Returns its page."""
    from arcl_tune.analysis.report.page import write_report

    folder = StudyFolder(Path(study))
    target = Path(out).expanduser().absolute() if out else folder.report
    try:
        return write_report(folder, target)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error}; choose a folder with --out") from None
