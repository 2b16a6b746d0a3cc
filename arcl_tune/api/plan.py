"""What a study will cost, before it is run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcl_tune.api.arguments import PathLike, to_count
from arcl_tune.config.study_file import Options, StudySource, load_any
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import refuse_changes
from arcl_tune.study.store.folder import StudyFolder

if TYPE_CHECKING:
    from arcl_tune.study.plan.estimate import Plan


def plan(
    file: StudySource,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    trials: int | None = None,
    seeds: Sequence[int] | str | None = None,
    split: str | None = None,
    name: str | None = None,
    root: PathLike = "studies",
    slots: int | None = None,
) -> "Plan":
    """Check a study file, time a few real steps on this machine, and predict the study's cost.

    `slots` is how many runs a cluster of such machines holds. No study is written.
    """
    slots = None if slots is None else to_count(slots, "--slots")
    spec = load_any(file, Options(preset, overrides, trials, seeds, name, split))
    inputs, folder = load_inputs(spec), StudyFolder(Path(root) / spec.name)
    refuse_changes(folder, spec, inputs)

    from arcl_tune.study.plan.estimate import make_plan

    return make_plan(spec, inputs, folder.snapshot() if folder.read_trials() else None, slots)
