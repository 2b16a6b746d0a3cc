"""The `train` command: one run, in this process."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, choose_device, to_code_choice
from arcl_tune.api.launch import observed
from arcl_tune.api.status import status
from arcl_tune.config.keys import Values
from arcl_tune.config.plugins import named_digest
from arcl_tune.config.study_file import Options, StudySource, load_train
from arcl_tune.progress.work import TrainingWork
from arcl_tune.study.ray.events import Placement
from arcl_tune.study.setup.inputs import Inputs, load_inputs
from arcl_tune.study.setup.precision import settle_auto_precision
from arcl_tune.study.setup.resume import open_single_run
from arcl_tune.study.setup.sharing import take_finished_runs
from arcl_tune.study.store.code import Roots, refuse_edited_core
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import digests_of, fingerprint, plugins_of
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.provenance import code_versions


def train(
    file: StudySource | None = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    seed: int | None = None,
    split: str | None = None,
    device: str | None = None,
    cpus: int | None = None,
    name: str | None = None,
    root: PathLike = "studies",
    retrain: bool = False,
    keep_runs: bool = False,
    progress: bool = True,
) -> Results:
    """Train one run in this process, without Ray.

    The run is kept in ROOT/NAME as a study of one run. The same call resumes it, or returns the
    stored result. No report is written.

    Args:
        file: The path of a study file, or a dict of the same shape. Its space, variants and grid
            are ignored. Default: the preset's settings alone.
        preset: A preset in place of the file's. Without a file, the default is "quick".
        overrides: Settings such as `{"train.lr": 0.03}`. They replace the file's `fixed` values.
        seed: The run's seed. Default: the file's first seed, or 0.
        split: "val" or "test", in place of the file's. A run that is scored on "test" trains on
            the whole training set.
        device: "cpu", "cuda" or "cuda:N". Default: a GPU if there is one.
        cpus: The number of CPU threads. Default: the file's `resources.cpus`, or 1.
        name: The study's name. Default: one made from the run's settings, data and seed.
        root: The folder that holds the studies and MLflow's store.
        retrain: If the code has changed, set the runs of the former code aside and train them
            again.
        keep_runs: If the code has changed, keep those runs. The report says so under Health.
        progress: Whether to show progress on standard error.

    Returns:
        The results, with one row. A run that fails or diverges raises nothing; see the row's
        `status` and `error`.

    Raises:
        InputError: The file, an argument or the data cannot be used, or the study's folder is in
            use or holds a different experiment.

    Example:
        >>> results = arcl_tune.train(overrides={"aflc.enabled": True, "aflc.alpha": 3.5})
        >>> results.rows[0]["metrics"]["val/class_il/robust_faa"]
    """
    seeds = None if seed is None else [seed]
    options = Options(preset, overrides, seeds=seeds, name=name, split=split, cpus=cpus)
    spec, on_new_code = load_train(file, options), to_code_choice(retrain, keep_runs)
    inputs = load_inputs(spec)
    (seed,), values = spec.seeds, spec.resolve({})
    refuse_edited_core([Roots.of(values)])
    if not spec.name:
        spec = spec.model_copy(update={"name": _default_name(values, inputs, seed)})

    from arcl_tune.core import hardware
    from arcl_tune.study.runs.train import TrainRunner

    target = choose_device(device)
    folder = StudyFolder(Path(root) / spec.name)
    with claimed(folder):
        notes = open_single_run(folder, spec, inputs, on_new_code)
        settle_auto_precision(folder, lambda check: [check(target)], inputs.benchmarks)
        notes += take_finished_runs(folder)
        work = TrainingWork(folder.path, notes) if progress else None
        with observed(folder, work, report=False) as listener:
            if not folder.snapshot().is_complete:
                auto = folder.read_study().auto_precision
                amounts = spec.resources.threads, int(target.type == "cuda")
                listener(Placement(hardware.describe(target), auto, 1, 1, *amounts))
            runner = TrainRunner(folder, folder.read_trial(0), seed)
            runner.execute(inputs.benchmarks, target, code_versions())
    return status(folder.path)


def _default_name(values: Values, inputs: Inputs, seed: int) -> str:
    """A name for the run. It changes with a plug-in's own module, so an edit starts a new run."""
    own = {part: named_digest(reference) for part, reference in plugins_of(values).items()}
    return f"train-{fingerprint(values, digests_of(values, inputs.digests) | own)}-seed{seed}"
