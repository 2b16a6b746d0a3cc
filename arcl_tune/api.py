"""The Python interface. Each command of the same name is a thin layer over one of these."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcl_tune.analysis import attack_plan, confirmation, rows
from arcl_tune.analysis.results import Results
from arcl_tune.config import scalars
from arcl_tune.config.identity import digests_of, fingerprint
from arcl_tune.config.metrics import ATTACKS
from arcl_tune.config.nodes import from_python
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.study_file import Options, StudySource, load_search, load_sweep, load_train
from arcl_tune.errors import InputError
from arcl_tune.progress.display import showing_progress
from arcl_tune.progress.work import AttackWork, TrainingWork, Work
from arcl_tune.study.address import cluster_address
from arcl_tune.study.files import replacing
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.inputs import load_inputs
from arcl_tune.study.launch import Launch
from arcl_tune.study.precision import settle_auto_precision
from arcl_tune.study.provenance import code_versions
from arcl_tune.study.ray_parent import run_on_ray
from arcl_tune.study.resume import open_study, refuse_changes
from arcl_tune.tracking.follow import mirrored
from arcl_tune.tracking.store import Store

if TYPE_CHECKING:
    import torch

PathLike = str | os.PathLike[str]

WINNER_FILE = "best.yaml"
SLURM_SCRIPT = Path(__file__).with_name("slurm.sbatch")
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
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Run or resume the search in a study file, or in a dict of the same shape.

    Failed runs do not raise; see `Results.is_complete` and `Results.counts`.
    """
    spec = load_search(file, Options(preset, overrides, trials, seeds, name))
    return _run_study(spec, Path(root), address, progress)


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
) -> Results:
    """Run or resume every variant × grid point × seed of a study file, or of such a dict."""
    spec = load_sweep(file, Options(preset, overrides, seeds=seeds, name=name, split=split))
    return _run_study(spec, Path(root), address, progress)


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

    target = _choose_device(device)
    folder = StudyFolder(Path(root) / spec.name)
    with folder.claimed():
        study = open_study(folder, spec, inputs)
        settle_auto_precision(folder, lambda: has_fast_bfloat16(target))
        with _observed(folder, TrainingWork(folder.path) if progress else None):
            if not folder.read_trials():
                folder.write_trial(study.new_trial(0, {}))
            runner = Runner(folder, folder.read_trial(0), seed)
            runner.execute(inputs.benchmarks, target, code_versions())
    return status(folder.path)


def confirm(
    study: PathLike,
    *,
    top: int = 3,
    baseline: Mapping[str, Any] | None = None,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | str | None = None,
    name: str | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Retrain the best trials on fresh seeds, and score them on the test split.

    This is a sweep beside the study, whose folder also gets the winner's settings as best.yaml.
    `baseline` holds settings to lay over the study's fixed ones; {} leaves them as they are.
    """
    source = StudyFolder(Path(study))
    snapshot = source.snapshot()
    tuned, trials = snapshot.study.spec, confirmation.contenders(snapshot, _count(top, "--top"))
    preset = _choice(preset or tuned.preset, "--preset", PRESETS)
    name = name or f"{source.path.name}-confirm" + (f"-{preset}" if preset != tuned.preset else "")
    target = StudyFolder(source.path.parent / name)
    earlier = target.read_study().spec if target.read_trials() else None
    if earlier and earlier.confirms != snapshot.study.id:
        raise InputError(f"{target.path} holds another study; choose another --name")
    content = confirmation.confirming_study(tuned, trials, baseline, preset, earlier)
    options = Options(overrides=overrides, seeds=seeds, name=name)
    spec = load_sweep(content, options, derived=True)
    if used := sorted(set(spec.seeds) & set(tuned.seeds)):
        raise InputError(
            f"{tuned.name} chose its trials on the seeds {used}; give others with --seeds, "
            "and a new --name if a confirmation has used these"
        )
    spec = spec.model_copy(update={"confirms": snapshot.study.id})
    results = _run_study(spec, source.path.parent, address, progress)
    with replacing(results.path / WINNER_FILE) as file:
        file.write(confirmation.winner_file(spec, trials[0]).encode())
    return results


def evaluate(
    study: PathLike,
    attack: str,
    *,
    top: int | None = None,
    images: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Run or resume an attack on the final models of every finished run, or of the top trials.

    Failed attacks do not raise; see `attack_errors` in `Results.rows`.
    """
    attack = _choice(attack, "--attack", ATTACKS)
    top, images = (
        None if n is None else _count(n, option)
        for n, option in ((top, "--top"), (images, "--images"))
    )
    folder = StudyFolder(Path(study))
    folder.read_study()
    address = cluster_address(address, folder.path)
    with folder.claimed():
        snapshot = folder.snapshot()
        runs = attack_plan.runs_to_attack(snapshot, top)
        benchmarks = attack_plan.reload_data(snapshot, runs, overrides)
        plan = attack_plan.remaining(attack, images, runs, benchmarks)
        with _observed(folder, AttackWork(folder.path, plan) if progress and plan.runs else None):
            if plan.runs:
                run_on_ray(Launch(folder.path, benchmarks, plan, address))
    return status(folder.path)


def status(study: PathLike) -> Results:
    """Read a study as it stands, finished or not. Nothing is written."""
    folder = StudyFolder(Path(study))
    return Results(folder.path, folder.snapshot(), folder.is_running)


def export(study: PathLike, format: str = "json") -> str:
    """One row per run, as JSON or CSV text."""
    writers = {"json": rows.to_json, "csv": rows.to_csv}
    return writers[_choice(format, "--format", writers)](status(study).rows)


def init(directory: PathLike = ".") -> dict[Path, bool]:
    """Copy the shipped study files to DIRECTORY/search_spaces, and the Slurm script to DIRECTORY.

    A file that is there is kept. Returns each path, and whether it was written.
    """
    target = Path(directory).expanduser() / "search_spaces"
    written = {}
    try:
        target.mkdir(parents=True, exist_ok=True)
        copies = {target / file.name: file for file in sorted(SHIPPED_STUDY_FILES.glob("*.yaml"))}
        for path, source in (copies | {target.parent / SLURM_SCRIPT.name: SLURM_SCRIPT}).items():
            written[path] = not path.exists()
            if written[path]:
                path.write_bytes(source.read_bytes())
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}") from None
    return written


def _run_study(spec: StudySpec, root: Path, address: str | None, progress: bool) -> Results:
    folder = StudyFolder(root / spec.name)
    refuse_changes(folder, spec)
    address = cluster_address(address, folder.path)
    inputs = load_inputs(spec)
    with folder.claimed():
        open_study(folder, spec, inputs)
        has_work = not folder.snapshot().is_complete
        with _observed(folder, TrainingWork(folder.path) if progress else None):
            if has_work:
                run_on_ray(Launch(folder.path, inputs.benchmarks, address=address))
    return status(folder.path)


@contextmanager
def _observed(folder: StudyFolder, work: Work | None) -> Iterator[None]:
    with (
        mirrored(folder.path, Store.at(folder.path.parent)),
        showing_progress(work) if work else nullcontext(),
    ):
        yield


def _choice(value: str, option: str, choices: Collection[str]) -> str:
    return from_python(value, option).scalar(lambda text: scalars.to_choice(text, choices))


def _count(value: int, option: str) -> int:
    return from_python(value, option).scalar(lambda text: scalars.to_int_between(text, 1, 10**9))


def _choose_device(name: str | None) -> "torch.device":
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if torch.cuda.is_available() else ["cpu"]
    if name is not None and name.lower() not in available:
        raise InputError(f"--device: {name!r} is not here; choose from {', '.join(available)}")
    return torch.device((name or available[0]).lower())
