"""The `status` command: read a study as it stands."""

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import is_running


def status(study: PathLike) -> Results:
    """Read a study's results, whether it is finished, stopped or still running.

    Nothing is written, and none of the study's plug-ins is imported.

    Args:
        study: The study's folder.

    Returns:
        The results at this moment. They do not follow a running study.

    Raises:
        InputError: The folder holds no study, or a record is damaged or from a newer release.

    Example:
        >>> results = arcl_tune.status("studies/aflc_alpha")
        >>> results.counts, results.is_running
    """
    folder = StudyFolder(study)
    return Results(folder.path, folder.snapshot(), is_running(folder))
