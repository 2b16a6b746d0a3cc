"""The `report` command: write the page, figures and tables of one study, or of several."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from arcl_tune.api.arguments import PathLike
from arcl_tune.errors import InputError
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import locked

Writer = Callable[[Path, Sequence[str]], Path]  # from the target and the metrics to the page


def report(
    study: PathLike,
    *others: PathLike,
    out: PathLike | None = None,
    metrics: str | Sequence[str] | None = None,
) -> Path:
    """Write a report: an HTML page, its figures and tables, and `answer.json`.

    Args:
        study: The study's folder. The study may be unfinished or still running.
        others: The folders of further studies. All then share the report's tables and figures,
            and each is compared with those before it. Nothing is written into the studies.
        out: The folder to write to. Default for one study: STUDY/report. Several studies need
            it. An earlier report there is replaced, and other files stay.
        metrics: The columns of the main table, such as `["clean_faa", "task_il/robust_faa"]`. A
            name without a scenario stands for both. Default: the objectives, clean and robust FAA,
            and forgetting in the first objective's scenario.

    Returns:
        The path of the report's page, `index.html`.

    Raises:
        InputError: A folder holds no readable study, a study is given twice, a metric is unknown
            or was not measured, or the report cannot be written to `out`.

    Example:
        >>> page = arcl_tune.report("studies/aflc_alpha", out="paper/alpha")
        >>> page = arcl_tune.report("studies/baselines", "studies/ours", out="paper/main")
        >>> page = arcl_tune.report("studies/ours", metrics=["clean_faa", "robust_faa"])
    """
    folders = [StudyFolder(path) for path in (study, *others)]
    for folder in folders:
        folder.read_study()  # a mistyped folder must not be created
    if others and not out:
        raise InputError("a report on several studies needs a folder of its own; give --out DIR")
    target = Path(out).expanduser().absolute() if out else folders[0].report
    chosen = () if metrics is None else _chosen_metrics(folders, metrics)
    try:
        write = _writer_for_several(folders, target) if others else _writer_for_one(folders[0])
        target.mkdir(parents=True, exist_ok=True)
        with locked(target / ".lock"):
            return write(target, chosen)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error}; choose a folder with --out") from None


def update_report(study: PathLike) -> None:
    """Write a study's own report, unless it shows the present records already."""
    from arcl_tune.analysis.report.basis import is_current

    if not is_current(StudyFolder(study)):
        report(study)


def _chosen_metrics(folders: Sequence[StudyFolder], given: str | Sequence[str]) -> list[str]:
    from arcl_tune.analysis.metric_choice import chosen_metrics

    return chosen_metrics(given, [t for folder in folders for t in folder.snapshot().trials])


def _writer_for_one(folder: StudyFolder) -> Writer:
    from arcl_tune.analysis.report.page import write_report

    return partial(write_report, folder)


def _writer_for_several(folders: Sequence[StudyFolder], target: Path) -> Writer:
    for index, folder in enumerate(folders):
        if any(folder.path.samefile(earlier.path) for earlier in folders[:index]):
            raise InputError(f"{folder.path} is given twice; name each study once")
    _refuse_a_place_in_a_study(target)
    studies = {_name_among(folders, folder): folder.snapshot() for folder in folders}

    from arcl_tune.analysis.report.cross_study.page import write_cross_study_report

    return partial(write_cross_study_report, studies)


def _refuse_a_place_in_a_study(target: Path) -> None:
    """Refuse a target whose files would land in any study, also by way of a link."""
    written = [Path(os.path.realpath(target / part)) for part in ("", "figures", "tables")]
    for path in dict.fromkeys(place for each in written for place in (each, *each.parents)):
        if _is_study(StudyFolder(path)):
            raise InputError(
                f"--out: {target} would put the report into the study {path}; choose a folder "
                "outside every study"
            )


def _is_study(folder: StudyFolder) -> bool:
    """Whether the folder holds a study. A user's own file may be called study.json too."""
    try:
        return folder.study_file.is_file() and bool(folder.read_study())
    except InputError:
        return (folder.path / "trials").is_dir()


def _name_among(folders: Sequence[StudyFolder], folder: StudyFolder) -> str:
    """The folder's name, after as many of its parents' names as tell it from the others."""
    parts = folder.path.parts
    others = [other.path.parts for other in folders if other is not folder]
    depth = next(n for n in range(1, len(parts) + 1) if all(p[-n:] != parts[-n:] for p in others))
    return os.fsencode(Path(*parts[-depth:])).decode(errors="backslashreplace")
