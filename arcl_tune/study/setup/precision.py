"""`train.precision: auto`, settled once per study so that all of its runs compare."""

from collections.abc import Callable

from arcl_tune.config.keys import Values, to_settings
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.training import Precision
from arcl_tune.study.store.folder import StudyFolder

PRECISION = "train.precision"


def with_precision(values: Values, auto: Precision | None) -> Values:
    """A run's settings with the precision that `auto` stands for, if that is known."""
    return values | {PRECISION: auto} if auto and values[PRECISION] == "auto" else values


def auto_precision(spec: StudySpec, has_fast_bfloat16: Callable[[], bool]) -> Precision:
    """bfloat16 if a backbone gains from it and the hardware has it, and otherwise float32."""
    return "bfloat16" if depends_on_hardware(spec) and has_fast_bfloat16() else "float32"


def depends_on_hardware(spec: StudySpec) -> bool:
    """Whether only a worker can tell what `auto` stands for in this study."""
    return any(to_settings(run).backbone.gains_from_bfloat16 for run in spec.branch_settings())


def settle_auto_precision(folder: StudyFolder, has_fast_bfloat16: Callable[[], bool]) -> None:
    """Record the study's choice of precision, unless an earlier launch has done so."""
    study = folder.read_study()
    if not study.auto_precision:
        study.auto_precision = auto_precision(study.spec, has_fast_bfloat16)
        folder.write_study(study)
