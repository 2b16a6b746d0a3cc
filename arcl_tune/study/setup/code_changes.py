"""What a launch does when the code of stored runs has changed."""

from typing import Literal

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import StudyRecord

OnNewCode = Literal["stop", "retrain", "keep"]


def settle_code(folder: StudyFolder, study: StudyRecord, on_new_code: OnNewCode) -> list[str]:
    """Deal with the runs whose code has changed, and return lines that say what was done."""
    return []
