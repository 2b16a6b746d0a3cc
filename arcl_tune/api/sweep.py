"""The `sweep` command: train every cell of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, to_code_choice
from arcl_tune.api.launch import run_study
from arcl_tune.config.study_file import Options, StudySource, load_sweep


def sweep(
    file: StudySource,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | str | None = None,
    split: str | None = None,
    name: str | None = None,
    root: PathLike = "studies",
    cpus: float | None = None,
    gpus: float | None = None,
    address: str | None = None,
    retrain: bool = False,
    keep_runs: bool = False,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Train every variant at every point of a grid, on every seed.

    Each combination of a variant and a grid point is one trial, called a cell. The study is kept
    in ROOT/NAME. The same call resumes it, and trains no finished run again.

    Args:
        file: The path of a study file that has `variants` or a `grid`, or a dict of that shape.
        preset: A preset in place of the file's. The study's default name gains `-PRESET`.
        overrides: Settings to fix, such as `{"train.lr": 0.03}`. They replace the file's `fixed`
            values, and may not be keys of its `grid`.
        seeds: The seeds in place of the file's, as a list or as "0,1,2".
        split: "val" or "test", in place of the file's. A run that is scored on "test" trains on
            the whole training set.
        name: The study's name. Default: the file's `name`, or else the file's own name, or
            "study" for a dict.
        root: The folder that holds the studies and MLflow's store.
        cpus: The CPUs of one run, which is also its number of threads. Default: the file's, or 1.
        gpus: The share of a GPU for one run, or 0 for none. Default: the file's, or else one GPU
            where there is one.
        address: "auto" or HOST:PORT of a Ray cluster to join. Default: start a private Ray.
        retrain: If the code has changed, set the runs of the former code aside and train them
            again.
        keep_runs: If the code has changed, keep those runs. The report says so under Health.
        progress: Whether to show progress on standard error.
        report: Whether to write the study's report at the end.

    Returns:
        The study's results. A failed run raises nothing; check `is_complete` and `counts`.

    Raises:
        InputError: The file, an argument or the data cannot be used; the study's folder is in
            use or holds a different experiment; or the code of its runs has changed.
        StudyError: Ray stopped unexpectedly. The study's records are intact.

    Example:
        >>> study = {"variants": {"er": {}, "aflc": {"aflc.enabled": True}}}
        >>> arcl_tune.sweep(study, seeds=[0, 1], name="aflc").trials
    """
    options = Options(preset, overrides, seeds=seeds, name=name, split=split, cpus=cpus, gpus=gpus)
    spec = load_sweep(file, options)
    return run_study(spec, root, address, to_code_choice(retrain, keep_runs), progress, report)
