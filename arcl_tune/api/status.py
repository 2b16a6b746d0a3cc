"""The `status` command: read a study as it stands."""

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import is_running
from arcl_tune.study.store.positions import running_runs


def status(study: PathLike) -> Results:
    """Read a study's results, whether it is finished, stopped or still running.

    No record is written, and none of the study's plug-ins is imported.

    Args:
        study: The study's folder.

    Returns:
        The results at this moment. They do not follow a running study.

    Raises:
        InputError: The folder holds no study, or a record is damaged or from a newer release.

    Example:
        >>> results = arcl_tune.status("studies/aflc_alpha")
        >>> results.counts, results.is_running, results.running
    """
    folder = StudyFolder(study)
    snapshot, is_claimed = folder.snapshot(), is_running(folder)
    running = running_runs(folder, snapshot) if is_claimed else []
    return Results(folder.path, snapshot, is_claimed, running)
