"""Commands that read a study, and run none of its plug-ins."""

from pathlib import Path

from arcl_tune.analysis import rows
from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, to_choice
from arcl_tune.errors import InputError
from arcl_tune.study.folder import StudyFolder


def status(study: PathLike) -> Results:
    """Read a study as it stands, finished or not. Nothing is written."""
    folder = StudyFolder(Path(study))
    return Results(folder.path, folder.snapshot(), folder.is_running)


def export(study: PathLike, format: str = "json") -> str:
    """One row per run, as JSON or CSV text."""
    writers = {"json": rows.to_json, "csv": rows.to_csv}
    return writers[to_choice(format, "--format", writers)](status(study).rows)


def report(study: PathLike, *, out: PathLike | None = None) -> Path:
    """Write the study's report, finished or not, to STUDY/report or to `out`. Returns its page."""
    from arcl_tune.analysis.report.page import write_report

    folder = StudyFolder(Path(study))
    target = Path(out).expanduser().absolute() if out else folder.report
    try:
        return write_report(folder, target)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error}; choose a folder with --out") from None
