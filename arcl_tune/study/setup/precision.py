"""`train.precision: auto`, settled once per study so that all of its runs compare."""

from collections.abc import Callable

from arcl_tune.config.keys import to_settings
from arcl_tune.config.protocol import Precision
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.store.folder import StudyFolder


def auto_precision(spec: StudySpec, has_fast_bfloat16: Callable[[], bool]) -> Precision:
    """bfloat16 if a backbone gains from it and the hardware has it, and otherwise float32."""
    pays = any(to_settings(run).backbone.gains_from_bfloat16 for run in spec.branch_settings())
    return "bfloat16" if pays and has_fast_bfloat16() else "float32"


def settle_auto_precision(folder: StudyFolder, has_fast_bfloat16: Callable[[], bool]) -> None:
    """Record the study's choice of precision, unless an earlier launch has done so."""
    study = folder.read_study()
    if not study.auto_precision:
        study.auto_precision = auto_precision(study.spec, has_fast_bfloat16)
        folder.write_study(study)
