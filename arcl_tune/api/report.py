"""The `report` command: write the page, figures and tables of a study."""

from pathlib import Path

from arcl_tune.api.arguments import PathLike
from arcl_tune.errors import InputError
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import locked


def report(study: PathLike, *others: PathLike, out: PathLike | None = None) -> Path:
    """Write a study's report: an HTML page, its figures and tables, and `answer.json`.

    Args:
        study: The study's folder. The study may be unfinished or still running.
        out: The folder to write to. Default: STUDY/report. An earlier report there is replaced,
            and other files stay.

    Returns:
        The path of the report's page, `index.html`.

    Raises:
        InputError: The folder holds no readable study, or the report cannot be written to `out`.

    Example:
        >>> page = arcl_tune.report("studies/aflc_alpha", out="paper/alpha")
    """
    from arcl_tune.analysis.report.page import write_report

    folder = StudyFolder(study)
    folder.read_study()  # a mistyped folder must not be created
    target = Path(out).expanduser().absolute() if out else folder.report
    try:
        target.mkdir(parents=True, exist_ok=True)
        with locked(target / ".lock"):
            return write_report(folder, target)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error}; choose a folder with --out") from None
