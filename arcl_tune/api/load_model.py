"""`load_model`: a finished run's classifier, as a PyTorch module."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, choose_device, read_data_path
from arcl_tune.api.status import status
from arcl_tune.config.key import Key
from arcl_tune.config.nodes import from_python
from arcl_tune.core.data.arrays import numbered_classes
from arcl_tune.errors import InputError
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import RunRecord
from arcl_tune.study.store.snapshot import Trial

if TYPE_CHECKING:
    import torch

    from arcl_tune.core.deployment import DeployedClassifier

logger = logging.getLogger(__name__)


def load_model(
    study: PathLike,
    trial: int | None = None,
    seed: int | None = None,
    *,
    device: "str | torch.device" = "cpu",
    overrides: Mapping[str, Any] | None = None,
) -> "DeployedClassifier":
    """Return the classifier that a finished run was scored with.

    The model is checked against scores that the run stored. Its training images are read only if
    a plug-in's classifier uses them, or if release 0.1.0 trained it. The run's plug-ins are
    imported. Nothing is written.

    Args:
        study: The study's folder.
        trial: The trial's number. Default: `Results.best`, which in a confirmation is the search's
            winner.
        seed: The run's seed. Default: the trial's first seed that has finished.
        device: "cpu", "cuda" or "cuda:N".
        overrides: `{"data.path": PATH}`, if the training images are needed and have moved.

    Returns:
        An `nn.Module` in eval mode. It takes N × C × H × W pixels in [0, 1], and gives one score
        for each class in the dataset's own label order, whatever the run's class order was. Its
        `class_names` name the columns, and its `image_shape` is (C, H, W).

    Raises:
        InputError: There is no such finished run; its weights, or the data that it needs, are
            missing; or its plug-ins have changed.

    Example:
        >>> model = arcl_tune.load_model("studies/aflc_alpha")
        >>> labels = model(images).argmax(dim=1)
    """
    moved, target = read_data_path(overrides), choose_device(str(device))
    folder = StudyFolder(study)
    chosen = _trial(folder, _best(status(study)) if trial is None else _to_number(trial, "trial"))
    run = _run(chosen, None if seed is None else _to_number(seed, "seed"))
    model = StoredRun(folder, chosen.record, run).load_model(target, moved)
    names = model.class_names
    if all(map(str.isdecimal, names)) and names != numbered_classes(len(names)):
        logger.warning(
            "This dataset's labels are not 0 to %d, so a score's column is not its label. "
            "model.class_names has the label of each column.",
            len(names) - 1,
        )
    return model


def _to_number(value: int, name: str) -> int:
    return Key.of(int).read(from_python(value, name))


def _best(results: Results) -> int:
    if results.best:
        return results.best["trial"]
    name = results.snapshot.study.spec.name
    winners = [f"{each['trial']} for {v}" for v, each in results.best_by_variant.items() if each]
    if winners:
        raise InputError(f"{name} has a winner for each method; give trial={', '.join(winners)}")
    raise InputError(
        f"{name} has no best trial, since none has finished on every seed and met the "
        "constraints. To load another finished run, give its trial."
    )


def _trial(folder: StudyFolder, number: int) -> Trial:
    """The trial of this number, even if the study file no longer covers it."""
    study = folder.read_study()
    if folder.trial_file(number).exists():
        return folder.read_with_runs(study, folder.read_trial(number))
    count = len(folder.read_trials())
    present = f"its trials are 0 to {count - 1}" if count else "it has no trials yet"
    raise InputError(f"{study.spec.name} has no trial {number}; {present}")


def _run(trial: Trial, seed: int | None) -> RunRecord:
    for run in trial.runs:
        if run.status == "finished" and seed in (None, run.seed):
            return run
    runs = ", ".join(f"seed {run.seed} ({run.status})" for run in trial.runs)
    wanted = "" if seed is None else f" with seed {seed}"
    raise InputError(f"trial {trial.record.number} has no finished run{wanted}; it has {runs}")
