"""What goes on beside a command's work: progress, the MLflow mirror, and at last the report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from arcl_tune.progress.display import showing_progress
from arcl_tune.progress.work import Work
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.tracking.follow import mirrored
from arcl_tune.tracking.store import Store

logger = logging.getLogger(__name__)


@contextmanager
def observed(folder: StudyFolder, work: Work | None, report: bool) -> Iterator[None]:
    with mirrored(folder.path, Store.at(folder.path.parent)):
        with showing_progress(work) if work else nullcontext():
            yield
        if report:
            _write_report(folder)


def publish_report(folder: StudyFolder) -> None:
    """For a study that this command does not hold. Another that does has a mirror going."""
    store = Store.at(folder.path.parent)
    with nullcontext() if folder.is_running else mirrored(folder.path, store):
        _write_report(folder)


def _write_report(folder: StudyFolder) -> None:
    """The results are safe in the records, so a fault here must not fail the command."""
    try:
        from arcl_tune.analysis.report.page import write_report

        write_report(folder, folder.report)
    except Exception as error:
        logger.warning("The report was not written (%r); 'arcl-tune report' tries again.", error)
