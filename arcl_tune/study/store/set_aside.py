"""Runs that `--retrain` has replaced. They stay in the study's folder, and nothing reads them."""

import itertools

from arcl_tune.study.store.folder import CHECKPOINT, StudyFolder
from arcl_tune.study.store.records import RunRecord, TrialRecord

SET_ASIDE = "set-aside"


def is_trained(folder: StudyFolder, trial: TrialRecord, run: RunRecord) -> bool:
    """Whether a run has a result, or a checkpoint from which it would go on."""
    if run.ran_to_its_end:
        return True
    return bool(run.started_at) and (folder.run_folder(trial, run.seed) / CHECKPOINT).exists()


def set_aside(folder: StudyFolder, trial: TrialRecord, seed: int) -> None:
    """Move a run's whole folder in one step, so that no spare record or checkpoint stays behind."""
    source, parent = folder.run_folder(trial, seed), folder.path / SET_ASIDE
    parent.mkdir(exist_ok=True)
    targets = (parent / f"{source.name}-{number}" for number in itertools.count(1))
    source.rename(next(target for target in targets if not target.exists()))
