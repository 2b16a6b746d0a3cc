"""The `train` command: one run, in this process."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, choose_device
from arcl_tune.api.observing import observed
from arcl_tune.api.status import status
from arcl_tune.config.study_file import Options, StudySource, load_train
from arcl_tune.progress.work import TrainingWork
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.precision import settle_auto_precision
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import digests_of, fingerprint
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
    from arcl_tune.study.runs.train import TrainRunner

    target = choose_device(device)
    folder = StudyFolder(Path(root) / spec.name)
    with folder.claimed():
        study = open_study(folder, spec, inputs)
        settle_auto_precision(folder, lambda: has_fast_bfloat16(target))
        with observed(folder, TrainingWork(folder.path) if progress else None, report=False):
            if not folder.read_trials():
                folder.write_trial(study.new_trial(0, {}))
            runner = TrainRunner(folder, folder.read_trial(0), seed)
            runner.execute(inputs.benchmarks, target, code_versions())
    return status(folder.path)
