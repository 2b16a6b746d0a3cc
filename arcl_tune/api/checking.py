"""Commands that check a study's results."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arcl_tune.analysis import attack_plan, confirmation
from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, choose_device, to_choice, to_count
from arcl_tune.api.observing import observed, publish_report
from arcl_tune.api.reading import status
from arcl_tune.api.training import run_study
from arcl_tune.config.keys import to_settings
from arcl_tune.config.metrics import ATTACKS, needs_task_sequence
from arcl_tune.config.nodes import from_python
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.study_file import Options, load_sweep, read_seeds
from arcl_tune.errors import InputError, StudyError
from arcl_tune.progress.work import AttackWork
from arcl_tune.study.address import cluster_address
from arcl_tune.study.files import replacing
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.launch import Launch
from arcl_tune.study.ray_parent import run_on_ray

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
    objectives = [metric.replace("val/", "test/") for metric in tuned.objectives]
    if any(map(needs_task_sequence, objectives)) and not all(
        to_settings(values).learner.is_sequential for values in spec.branch_settings()
    ):
        objectives = spec.objectives  # a joint baseline has no forgetting
    spec = spec.model_copy(update={"confirms": snapshot.study.id, "objectives": objectives})
    confirmation.refuse_changed_inputs(tuned, spec, trials)
    results = run_study(spec, source.path.parent, address, progress, report)
    with replacing(results.path / WINNER_FILE) as file:
        file.write(confirmation.winner_file(spec, trials[0]).encode())
    if report:
        publish_report(source)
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


def diagnose(
    study: PathLike,
    *,
    trials: Sequence[int] | None = None,
    seeds: Sequence[int] | str | None = None,
    reference: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Path:
    """Run the papers' analyses on finished runs, in this process. Returns the report's page."""
    folder = StudyFolder(Path(study))
    folder.read_study()
    chosen_seeds = None if seeds is None else read_seeds(from_python(seeds, "--seeds"))

    from arcl_tune.analysis.diagnosing import diagnose_study

    try:
        diagnose_study(
            folder,
            trials=trials,
            seeds=chosen_seeds,
            reference=Path(reference).expanduser() if reference else None,
            overrides=overrides,
            device=choose_device(device),
            say=lambda line: print(line, file=sys.stderr) if progress else None,
        )
    except StudyError:  # the other analyses are stored
        publish_report(folder)
        raise
    publish_report(folder)
    return folder.report / "index.html"
