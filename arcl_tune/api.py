"""The Python interface. Each command of the same name is a thin layer over one of these."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcl_tune.analysis import rows
from arcl_tune.analysis.results import Results
from arcl_tune.config import scalars
from arcl_tune.config.nodes import from_python
from arcl_tune.config.resolve import fingerprint
from arcl_tune.config.study_file import Options, StudySource, load_search, load_train
from arcl_tune.errors import InputError
from arcl_tune.progress import showing_progress
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.inputs import load_inputs
from arcl_tune.study.local_ray import run_on_local_ray
from arcl_tune.study.precision import settle_auto_precision
from arcl_tune.study.provenance import code_versions
from arcl_tune.study.resume import open_study, refuse_changes
from arcl_tune.tracking.follow import mirrored
from arcl_tune.tracking.store import Store

if TYPE_CHECKING:
    import torch

PathLike = str | os.PathLike[str]

SHIPPED_STUDY_FILES = Path(__file__).parent.parent / "search_spaces"


def search(
    file: StudySource,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    trials: int | None = None,
    seeds: Sequence[int] | str | None = None,
    name: str | None = None,
    root: PathLike = "studies",
    progress: bool = True,
) -> Results:
    """Run or resume the search in a study file, or in a dict of the same shape.

    Failed runs do not raise; see `Results.is_complete` and `Results.counts`.
    """
    spec = load_search(file, Options(preset, overrides, trials, seeds, name))
    folder = StudyFolder(Path(root) / spec.name)
    refuse_changes(folder, spec)
    inputs = load_inputs(spec)
    with folder.claimed():
        open_study(folder, spec, inputs)
        has_work = not folder.snapshot().is_complete
        with _observed(folder, progress):
            if has_work:
                run_on_local_ray(folder, inputs.benchmark, code_versions())
    return status(folder.path)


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
        identity = fingerprint(spec.resolve({}), inputs.benchmark.digest, inputs.digests)
        spec = spec.model_copy(update={"name": f"train-{identity}-seed{seed}"})

    from arcl_tune.core.hardware import has_fast_bfloat16
    from arcl_tune.study.runner import Runner

    target = _choose_device(device)
    folder = StudyFolder(Path(root) / spec.name)
    with folder.claimed():
        study = open_study(folder, spec, inputs)
        settle_auto_precision(folder, lambda: has_fast_bfloat16(target))
        with _observed(folder, progress):
            if not folder.read_trials():
                folder.write_trial(study.new_trial(0, {}))
            runner = Runner(folder, folder.read_trial(0), seed)
            runner.execute(inputs.benchmark, target, code_versions())
    return status(folder.path)


def status(study: PathLike) -> Results:
    """Read a study as it stands, finished or not. Nothing is written."""
    folder = StudyFolder(Path(study))
    return Results(folder.path, folder.snapshot(), folder.is_running)


def export(study: PathLike, format: str = "json") -> str:
    """One row per run, as JSON or CSV text."""
    writers = {"json": rows.to_json, "csv": rows.to_csv}
    choice = from_python(format, "--format").scalar(lambda text: scalars.to_choice(text, writers))
    return writers[choice](status(study).rows)


def init(directory: PathLike = ".") -> dict[Path, bool]:
    """Copy the shipped study files to DIRECTORY/search_spaces, keeping any that are there.

    Returns each path, and whether it was written.
    """
    target = Path(directory).expanduser() / "search_spaces"
    written = {}
    try:
        target.mkdir(parents=True, exist_ok=True)
        for source in sorted(SHIPPED_STUDY_FILES.glob("*.yaml")):
            path = target / source.name
            written[path] = not path.exists()
            if written[path]:
                path.write_bytes(source.read_bytes())
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}") from None
    return written


@contextmanager
def _observed(folder: StudyFolder, progress: bool) -> Iterator[None]:
    with (
        mirrored(folder.path, Store.at(folder.path.parent)),
        showing_progress(folder.path) if progress else nullcontext(),
    ):
        yield


def _choose_device(name: str | None) -> "torch.device":
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if torch.cuda.is_available() else ["cpu"]
    if name is not None and name.lower() not in available:
        raise InputError(f"--device: {name!r} is not here; choose from {', '.join(available)}")
    return torch.device((name or available[0]).lower())
