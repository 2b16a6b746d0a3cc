"""Commands that check a study's results."""

import logging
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
from arcl_tune.config.metrics import ATTACKS
from arcl_tune.config.nodes import from_python
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.study_file import read_seeds
from arcl_tune.errors import InputError, StudyError
from arcl_tune.progress.work import AttackWork
from arcl_tune.study.address import cluster_address
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.launch import Launch
from arcl_tune.study.ray_parent import run_on_ray

WINNER_FILE = "best.yaml"

logger = logging.getLogger(__name__)


def confirm(
    study: PathLike,
    *,
    top: int = 3,
    baseline: Mapping[str, Any] | None = None,
    from_defaults: bool = False,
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
    `baseline` adds the winner with these settings changed. With `from_defaults`, or if it is {},
    the baseline starts from the study's fixed settings instead.
    """
    source = StudyFolder(Path(study))
    is_in_use, snapshot = source.is_running, source.snapshot()
    if is_in_use and (progress_so_far := confirmation.progress_if_unfinished(snapshot)):
        done, planned = progress_so_far
        raise InputError(
            f"{source.path} is still running, with {done} of {planned} trials done, so it has no "
            "winner yet; wait for it to end, or stop it to confirm the best so far"
        )
    tuned, trials = snapshot.study.spec, confirmation.contenders(snapshot, to_count(top, "--top"))
    preset = to_choice(preset or tuned.preset, "--preset", PRESETS)
    name = name or f"{source.path.name}-confirm" + (f"-{preset}" if preset != tuned.preset else "")
    target = StudyFolder(source.path.parent / name)
    earlier = target.read_study().spec if target.read_trials() else None
    if earlier and earlier.confirms != snapshot.study.id:
        raise InputError(f"{target.path} holds another study; choose another --name")
    request = confirmation.Request(name, preset, baseline, from_defaults, overrides, seeds)
    spec = confirmation.confirming_study(snapshot, trials, request, earlier)
    confirmation.refuse_changed_inputs(tuned, spec, trials)
    if spec.chosen_early:
        logger.warning(
            "%s is unfinished: these are the best of %d of its %d trials.",
            tuned.name,
            *spec.chosen_early,
        )
    files = {WINNER_FILE: confirmation.winner_file(spec, snapshot, trials[0])}
    results = run_study(spec, source.path.parent, address, progress, report, files)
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
