"""`to_optuna`: a study as an Optuna study, for Optuna's plots and dashboard."""

import warnings
from typing import NoReturn

import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial
from sqlalchemy.exc import SQLAlchemyError

from arcl_tune.analysis.optuna_trials import STUDY_ID, OptunaTrials
from arcl_tune.api.arguments import PathLike
from arcl_tune.errors import InputError
from arcl_tune.study.search.distributions import directions_of
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import StudyRecord

_METRIC_NAMES = "study:metric_names"  # the only system attribute that a copy gets from here


def to_optuna(study: PathLike, storage: str | BaseStorage | None = None) -> optuna.Study:
    """Copy a study's trials to an Optuna study, for `optuna.visualization` and optuna-dashboard.

    Each trial keeps its number and the real values of its settings. Its value is the objective's
    mean over the seeds. The study may still be running. Nothing is written to its folder, and none
    of its plug-ins is imported. docs/optuna.md describes the states and attributes.

    Args:
        study: The study's folder.
        storage: A database URL such as "sqlite:///optuna.db", or an Optuna storage. An earlier
            copy of this study in it is brought up to date. Default: keep the copy in memory.

    Returns:
        An Optuna study with the same name.

    Raises:
        InputError: The folder holds no study, the storage cannot be opened, or bringing it up to
            date would delete something that is not from this study.

    Example:
        >>> study = arcl_tune.to_optuna("studies/aflc_alpha", "sqlite:///optuna.db")
        >>> optuna.visualization.plot_slice(study).show()
    """
    snapshot = StudyFolder(study).snapshot()
    record, converter, storage = snapshot.study, OptunaTrials(snapshot), _opened(storage)
    trials, spec = converter.all(), record.spec
    about = spec.model_dump(include={"kind", "preset", "split", "seeds", "fixed"})
    about = {STUDY_ID: record.id, **about, "constraints": converter.constraint_names}
    copy = _earlier_copy(storage, record)
    if copy and not _can_grow(copy, spec.objectives, trials):
        system_attrs = storage.get_study_system_attrs(storage.get_study_id_from_name(spec.name))
        if copy.user_attrs.keys() - about.keys() or system_attrs.keys() - {_METRIC_NAMES}:
            _refuse(spec.name, "has notes or attributes of yours that an update would delete")
        optuna.delete_study(study_name=spec.name, storage=storage)  # its trials cannot be changed
        copy = None
    if not copy:
        directions = directions_of(spec)
        copy = optuna.create_study(storage=storage, study_name=spec.name, directions=directions)
    for name, value in about.items():
        copy.set_user_attr(name, value)
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        copy.set_metric_names(spec.objectives)
    copy.add_trials(trials[len(copy.get_trials(deepcopy=False)) :])
    return copy


def _opened(storage: str | BaseStorage | None) -> BaseStorage:
    if not isinstance(storage, str | BaseStorage | None):
        raise InputError(
            f"storage: {storage!r} is neither a URL like 'sqlite:///optuna.db' nor a storage"
        )
    try:
        return optuna.storages.get_storage(storage)
    except (SQLAlchemyError, ImportError, RuntimeError) as error:
        raise InputError(
            f"storage: the database cannot be opened ({str(error).splitlines()[0]}). "
            "A URL looks like 'sqlite:///optuna.db', and a file's folder must exist."
        ) from error


def _earlier_copy(storage: BaseStorage, record: StudyRecord) -> optuna.Study | None:
    """The storage's study of this name, if any. It is refused unless it holds only our trials."""
    name = record.spec.name
    if name not in optuna.get_all_study_names(storage):
        return None
    copy = optuna.load_study(study_name=name, storage=storage)
    if copy.user_attrs.get(STUDY_ID) != record.id:
        _refuse(name, "is not a copy of this study")
    if any(STUDY_ID not in trial.system_attrs for trial in copy.get_trials(deepcopy=False)):
        _refuse(name, "has gained trials that this study lacks")
    return copy


def _refuse(name: str, problem: str) -> NoReturn:
    raise InputError(
        f"storage: its study {name!r} {problem}, and was left untouched. Give another storage, or "
        "remove that study with optuna.delete_study."
    )


def _can_grow(copy: optuna.Study, objectives: list[str], trials: list[FrozenTrial]) -> bool:
    """Whether a copy lacks only later trials. It is then kept, with the user's notes on it."""

    def content(trial: FrozenTrial) -> tuple[object, ...]:
        results = trial.state, trial.values, trial.constraints, trial.intermediate_values
        times = trial.datetime_start, trial.datetime_complete
        return *results, *times, trial.params, trial.distributions, trial.user_attrs

    stored = copy.get_trials(deepcopy=False)
    return (
        copy.metric_names == objectives
        and len(stored) <= len(trials)
        and all(content(old) == content(new) for old, new in zip(stored, trials, strict=False))
    )
