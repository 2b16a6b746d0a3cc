"""Take finished runs from the other studies under the same root."""

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import TrialRecord


class Donors:
    """The finished runs of the studies beside this one."""

    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder

    def take(self, trial: TrialRecord, seed: int) -> bool:
        """Copy this run from another study, and return whether one had it."""
        return False


def take_finished_runs(folder: StudyFolder) -> list[str]:
    """Take what the stored trials lack, and return lines that say what was taken."""
    return []
