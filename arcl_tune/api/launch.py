"""What the commands that work on a study share: Ray, progress, MLflow and the final report."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike
from arcl_tune.api.report import update_report as write_report
from arcl_tune.api.status import status
from arcl_tune.config.spec import StudySpec
from arcl_tune.progress.display import showing_progress
from arcl_tune.progress.work import TrainingWork, Work
from arcl_tune.study.ray.address import cluster_address
from arcl_tune.study.ray.events import Event, Listener, Notice
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.parent import run_on_ray
from arcl_tune.study.setup.code_changes import OnNewCode
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import open_study, refuse_changes
from arcl_tune.study.setup.sharing import take_finished_runs
from arcl_tune.study.store.files import write_atomically
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import claimed, is_running
from arcl_tune.tracking.follow import mirrored
from arcl_tune.tracking.model_export import export_winners
from arcl_tune.tracking.store import Store

logger = logging.getLogger(__name__)


def run_study(
    spec: StudySpec,
    root: PathLike,
    address: str | None,
    on_new_code: OnNewCode,
    progress: bool,
    report: bool,
    files: Mapping[str, str] | None = None,
) -> Results:
    """Start or resume a search or a sweep, and train its remaining runs on Ray.

    `files` are texts for the study's folder. They are written before any training, so that an
    interruption leaves none of them out of date.
    """
    folder = StudyFolder(Path(root) / spec.name)
    refuse_changes(folder, spec)
    address = cluster_address(address, folder.path)
    inputs = load_inputs(spec)
    with claimed(folder):
        notes = open_study(folder, spec, inputs, on_new_code)
        for name, text in (files or {}).items():
            write_atomically(folder.path / name, text.encode())
        notes += take_finished_runs(folder)
        has_work = not folder.snapshot().is_complete
        work = TrainingWork(folder.path, notes) if progress else None
        with observed(folder, work, report) as listener:
            if has_work:
                run_on_ray(Launch(folder.path, inputs.benchmarks, address=address), listener)
            if spec.confirms:
                export_winners(folder)
    return status(folder.path)


@contextmanager
def observed(folder: StudyFolder, work: Work | None, report: bool) -> Iterator[Listener]:
    """Show the work's progress and mirror the study to MLflow. Write the report at the end.

    It yields the listener for the events of Ray's driver.
    """
    with mirrored(folder.path, Store.at(folder.path.parent), report):
        with showing_progress(work) if work else nullcontext(_warn_of_notices) as listener:
            yield listener
        if report:
            _try_to_report(folder)


def _warn_of_notices(event: Event) -> None:
    if isinstance(event, Notice):
        logger.warning("%s", event.text)


def publish_report(folder: StudyFolder) -> None:
    """Write the report of a study that this command has not claimed, and mirror it to MLflow."""
    store = Store.at(folder.path.parent)
    # A command that has claimed the study is mirroring it already.
    with nullcontext() if is_running(folder) else mirrored(folder.path, store):
        _try_to_report(folder)


def _try_to_report(folder: StudyFolder) -> None:
    """Write the report. The results are safe in the records, so a fault here is only a warning."""
    try:
        write_report(folder.path)
    except Exception as error:
        logger.warning("The report was not written (%r); 'arcl-tune report' tries again.", error)
