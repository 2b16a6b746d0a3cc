"""Commands that check a study's results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcl_tune.analysis import attack_plan, confirmation
from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, to_choice, to_count
from arcl_tune.api.observing import observed, refresh_report
from arcl_tune.api.reading import status
from arcl_tune.api.training import run_study
from arcl_tune.config.metrics import ATTACKS
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.errors import InputError
from arcl_tune.progress.work import AttackWork
from arcl_tune.study.address import cluster_address
from arcl_tune.study.files import replacing
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.launch import Launch
from arcl_tune.study.ray_parent import run_on_ray
from arcl_tune.tracking.follow import mirrored
from arcl_tune.tracking.store import Store

if TYPE_CHECKING:
    pass

WINNER_FILE = "best.yaml"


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
    report: bool = True,
) -> Results:
    """Retrain the best trials on fresh seeds, and score them on the test split.

    This is a sweep beside the study, whose folder also gets the winner's settings as best.yaml.
    `baseline` holds settings to lay over the study's fixed ones; {} leaves them as they are.
    """
    source = StudyFolder(Path(study))
    snapshot = source.snapshot()
    tuned, trials = snapshot.study.spec, confirmation.contenders(snapshot, to_count(top, "--top"))
    preset = to_choice(preset or tuned.preset, "--preset", PRESETS)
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
    results = run_study(spec, source.path.parent, address, progress, report)
    with replacing(results.path / WINNER_FILE) as file:
        file.write(confirmation.winner_file(spec, trials[0]).encode())
    if report:
        with mirrored(source.path, Store.at(source.path.parent)):
            refresh_report(source)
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
    report: bool = True,
) -> Results:
    """Run or resume an attack on the final models of every finished run, or of the top trials.

    Failed attacks do not raise; see `attack_errors` in `Results.rows`.
    """
    attack = to_choice(attack, "--attack", ATTACKS)
    top, images = (
        None if n is None else to_count(n, option)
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
        work = AttackWork(folder.path, plan) if progress and plan.runs else None
        with observed(folder, work, report):
            if plan.runs:
                run_on_ray(Launch(folder.path, benchmarks, plan, address))
    return status(folder.path)
