"""Commands that train."""

from collections.abc import Mapping
from pathlib import Path

from arcl_tune.analysis.results import Results
from arcl_tune.api.observing import observed
from arcl_tune.api.status import status
from arcl_tune.config.spec import StudySpec
from arcl_tune.progress.work import TrainingWork
from arcl_tune.study.ray.address import cluster_address
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.parent import run_on_ray
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import open_study, refuse_changes
from arcl_tune.study.store.files import replacing
from arcl_tune.study.store.folder import StudyFolder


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
