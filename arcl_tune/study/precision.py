"""`train.precision: auto`, settled once per study so that all of its runs compare."""

from collections.abc import Callable

from arcl_tune.config.keys import to_settings
from arcl_tune.study.folder import StudyFolder


def settle_auto_precision(folder: StudyFolder, has_fast_bfloat16: Callable[[], bool]) -> None:
    """The hardware is asked only when its answer matters."""
    study = folder.read_study()
    if study.auto_precision:
        return
    runs = study.spec.branch_settings()
    pays = any(to_settings(values).backbone.gains_from_bfloat16 for values in runs)
    precision = "bfloat16" if pays and has_fast_bfloat16() else "float32"
    folder.write_study(study.model_copy(update={"auto_precision": precision}))
