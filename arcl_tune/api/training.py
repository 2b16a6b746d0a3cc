"""Commands that train."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, choose_device
from arcl_tune.api.observing import observed
from arcl_tune.api.reading import status
from arcl_tune.config.identity import digests_of, fingerprint
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.study_file import Options, StudySource, load_search, load_sweep, load_train
from arcl_tune.progress.work import TrainingWork
from arcl_tune.study.address import cluster_address
from arcl_tune.study.files import replacing
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.inputs import load_inputs
from arcl_tune.study.launch import Launch
from arcl_tune.study.precision import settle_auto_precision
from arcl_tune.study.provenance import code_versions
from arcl_tune.study.ray_parent import run_on_ray
from arcl_tune.study.resume import open_study, refuse_changes


def search(
    file: StudySource,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    trials: int | None = None,
    seeds: Sequence[int] | str | None = None,
    name: str | None = None,
    root: PathLike = "studies",
    address: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Run or resume the search in a study file, or in a dict of the same shape.

    Failed runs do not raise; see `Results.is_complete` and `Results.counts`.
    """
    spec = load_search(file, Options(preset, overrides, trials, seeds, name))
    return run_study(spec, Path(root), address, progress, report)


def sweep(
    file: StudySource,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | str | None = None,
    split: str | None = None,
    name: str | None = None,
    root: PathLike = "studies",
    address: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Run or resume every variant × grid point × seed of a study file, or of such a dict."""
    spec = load_sweep(file, Options(preset, overrides, seeds=seeds, name=name, split=split))
    return run_study(spec, Path(root), address, progress, report)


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
    progress: bool = True,
) -> Results:
    """Run or resume one run in this process, without Ray. It is kept as a study of one run."""
    seeds = None if seed is None else [seed]
    spec = load_train(
        file, Options(preset, overrides, seeds=seeds, name=name, split=split, cpus=cpus)
    )
    inputs = load_inputs(spec)
    (seed,) = spec.seeds
    if not spec.name:
        values = spec.resolve({})
        identity = fingerprint(values, digests_of(values, inputs.digests))
        spec = spec.model_copy(update={"name": f"train-{identity}-seed{seed}"})

    from arcl_tune.core.hardware import has_fast_bfloat16
    from arcl_tune.study.runner import Runner

    target = choose_device(device)
    folder = StudyFolder(Path(root) / spec.name)
    with folder.claimed():
        study = open_study(folder, spec, inputs)
        settle_auto_precision(folder, lambda: has_fast_bfloat16(target))
        with observed(folder, TrainingWork(folder.path) if progress else None, report=False):
            if not folder.read_trials():
                folder.write_trial(study.new_trial(0, {}))
            runner = Runner(folder, folder.read_trial(0), seed)
            runner.execute(inputs.benchmarks, target, code_versions())
    return status(folder.path)


def run_study(
    spec: StudySpec,
    root: Path,
    address: str | None,
    progress: bool,
    report: bool,
    files: Mapping[str, str] | None = None,
) -> Results:
    """`files` are written with the study's record, so that an interruption leaves none stale."""
    folder = StudyFolder(root / spec.name)
    refuse_changes(folder, spec)
    address = cluster_address(address, folder.path)
    inputs = load_inputs(spec)
    with folder.claimed():
        open_study(folder, spec, inputs)
        for name, text in (files or {}).items():
            with replacing(folder.path / name) as file:
                file.write(text.encode())
        has_work = not folder.snapshot().is_complete
        with observed(folder, TrainingWork(folder.path) if progress else None, report):
            if has_work:
                run_on_ray(Launch(folder.path, inputs.benchmarks, address=address))
    return status(folder.path)
