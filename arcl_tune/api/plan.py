"""The `plan` command: predict what a study will cost."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcl_tune.api.arguments import PathLike, to_count
from arcl_tune.config.study_file import Options, StudySource, load_any
from arcl_tune.study.plan.pool import worker_pool
from arcl_tune.study.search.sampler_check import check_sampler
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import next_study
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
    cpus: float | None = None,
    gpus: float | None = None,
    slots: int | None = None,
) -> "Plan":
    """Check a study file, and predict the study's time, memory and disk space.

    The prediction rests on a few real training steps of each kind of run, so call this on the
    kind of machine that will train. No study is written.

    Args:
        file: The path of a study file, or a dict of the same shape.
        preset: A preset in place of the file's. The study's default name gains `-PRESET`.
        overrides: Settings to fix, such as `{"train.lr": 0.03}`. They replace the file's `fixed`
            values, and may not be keys of its `space` or `grid`.
        trials: The number of trials of a search, or of each variant, in place of the file's.
        seeds: The seeds in place of the file's, as a list or as "0,1,2".
        split: "val" or "test", in place of the file's. A search accepts only "val".
        name: The study's name. What a stored study of this name has trained is left out.
        root: The folder that holds the studies. Runs that other studies there have are left out.
        cpus: The CPUs of one run, which is also its number of threads. Default: the file's, or 1.
        gpus: The share of a GPU for one run, or 0 for none. Default: the file's, or else one GPU
            where there is one.
        slots: How many runs a cluster of such machines trains at once. Default: as many as fit
            on this machine.

    Returns:
        The predicted figures, as the attributes of a `Plan`.

    Raises:
        InputError: The file, an argument or the data cannot be used, a run does not fit on this
            machine's CPUs and GPUs, PyTorch cannot use its GPU, or the study's folder holds a
            different experiment.

    Example:
        >>> plan = arcl_tune.plan("search_spaces/aflc_alpha.yaml", slots=8)
        >>> plan.runs, plan.device_hours, plan.wall_seconds
    """
    slots = None if slots is None else to_count(slots, "--slots")
    spec = load_any(file, Options(preset, overrides, trials, seeds, name, split, cpus, gpus))
    check_sampler(spec)
    with worker_pool(spec, slots) as pool:
        inputs, folder = load_inputs(spec), StudyFolder(Path(root) / spec.name)
        study = next_study(folder, spec, inputs)

        from arcl_tune.study.plan.estimate import make_plan

        return make_plan(folder, study, inputs, slots, pool)
