"""The `evaluate` command: attack the final models of finished runs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from arcl_tune.analysis.results import Results
from arcl_tune.analysis.selection import leading_trials
from arcl_tune.analysis.words import listed
from arcl_tune.api.arguments import PathLike, read_data_path, to_count
from arcl_tune.api.attack_options import read_plan, refuse_unfit_threats
from arcl_tune.api.launch import observed
from arcl_tune.api.status import status
from arcl_tune.config.study_file import Options
from arcl_tune.errors import InputError
from arcl_tune.progress.work import AttackWork
from arcl_tune.study.ray.address import cluster_address
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.parent import run_on_ray
from arcl_tune.study.runs.load import StoredRun, reload_data
from arcl_tune.study.store.code import ATTACK_ROOTS, CodeOnDisk
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.records import Code
from arcl_tune.study.store.snapshot import Runs, Snapshot
from arcl_tune.text import counted

logger = logging.getLogger(__name__)


def evaluate(
    study: PathLike,
    attack: str | None = None,
    *,
    eps: float | str | Sequence[float | str] | None = None,
    norm: str | None = None,
    steps: int | None = None,
    top: int | None = None,
    images: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    cpus: float | None = None,
    gpus: float | None = None,
    address: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Attack the final models of a study's finished runs, without training them again.

    Each run is attacked class-IL and task-IL, on the study's own split. Every score joins its
    row's `robustness`. Under the run's own norm and ε it also counts towards the worst case, and
    with the usual steps it joins the metrics as `SPLIT/SCENARIO/ATTACK_faa`. Pruned trials are
    left out. The same call resumes an interrupted attack.

    Args:
        study: The study's folder.
        attack: "autoattack", "rays", "pgd", "adaptive" or "adaptive_autoattack". With `eps`,
            `norm` or `steps`, the default is "pgd".
        eps: One radius or several, such as `[0.01, "8/255"]`. Default: each run's own, or under
            another norm the preset's radius for that norm.
        norm: "linf" or "l2". Default: each run's own.
        steps: The number of steps of "pgd" or "adaptive". Default: 20.
        top: Attack only this many of the best feasible trials, of each variant if a search has
            them. In a confirmation, these are the search's best, and the baseline is left out.
        images: Attack only this many images, in the classes' proportions. Default: all.
        overrides: `{"data.path": PATH}` if the data has moved. No other setting may change.
        cpus: The CPUs of one run, which is also its number of threads. Default: the study's.
        gpus: The share of a GPU for one run, or 0 for none. Default: the study's.
        address: "auto" or HOST:PORT of a Ray cluster to join. Default: start a private Ray.
        progress: Whether to show progress on standard error.
        report: Whether to write the study's report at the end.

    Returns:
        The study's results. A failed attack raises nothing; see `attack_errors` in its `rows`.

    Raises:
        InputError: An argument is invalid, the study is in use or has no finished run, or the
            data or a plug-in is not what the runs were trained with.
        StudyError: Ray stopped unexpectedly. The attack's progress is kept.

    Example:
        >>> results = arcl_tune.evaluate("studies/aflc_alpha", "autoattack", top=1, images=100)
        >>> results.best["metrics"]["val/class_il/autoattack_faa"]
        >>> results = arcl_tune.evaluate("studies/aflc_alpha", norm="l2", eps=[0.25, 0.5, 1])
        >>> results.rows[0]["robustness"]
    """
    top = None if top is None else to_count(top, "--top")
    images = None if images is None else to_count(images, "--images")
    folder = StudyFolder(study)
    spec = folder.read_study().spec  # claiming a mistyped folder would create it
    resources = Options(cpus=cpus, gpus=gpus).over(spec.resources)
    plan = read_plan(spec.preset, attack, eps, norm, steps)
    plan = replace(plan, images=images, resources=resources)
    address = cluster_address(address, folder.path)
    with claimed(folder):
        snapshot = folder.snapshot()
        runs = runs_to_attack(snapshot, top)
        refuse_unfit_threats(plan, runs)
        benchmarks = reload_data(snapshot.study.spec, runs, read_data_path(overrides))
        classes = max(benchmark.classes for benchmark in benchmarks.values())
        if images and images < classes:
            raise InputError(f"--images: FAA needs an image of each class; give at least {classes}")
        disk = CodeOnDisk()
        for trial, run in runs:
            StoredRun(folder, trial, run).refuse_changed_plugins(disk)
        _review_earlier_attacks(folder, runs, disk.code(ATTACK_ROOTS))
        left = {
            (trial.number, run.seed): attacks
            for trial, run in runs
            if (attacks := plan.left_for(run, benchmarks[trial.digests[DATA]]))
        }
        plan.runs.extend(left)
        work = AttackWork(folder.path, plan, left) if progress and plan.runs else None
        with observed(folder, work, report) as listener:
            if plan.runs:
                run_on_ray(Launch(folder.path, benchmarks, plan, address), listener)
    return status(folder.path)


def _review_earlier_attacks(folder: StudyFolder, runs: Runs, code: Code) -> None:
    """Warn of scores from other attack code. Those whose outcomes were deleted are withdrawn."""
    kept, files = [], set()
    for trial, run in runs:
        attacks = run.every_attack.values()
        recorded = (item for done in attacks for item in done.code.items())
        if not (changed := {key for key, digest in recorded if code.get(key) != digest}):
            continue
        if (outcomes := folder.run_folder(trial, run.seed) / "attacks").exists():
            kept.append(outcomes)
            files |= changed
        else:
            run.withdraw_attacks()
            folder.write_run(trial, run)
    if kept:
        logger.warning(
            "%s changed after the attacks on %s. Their scores stay. To attack a run again, delete "
            "its folder of attacks, such as %s.",
            *(listed(sorted(files)), counted(len(kept), "run"), kept[0]),
        )


def runs_to_attack(snapshot: Snapshot, top: int | None) -> Runs:
    """The finished runs of the `top` best trials, or else of every trial that was not pruned."""
    spec = snapshot.study.spec
    if top:
        trials = leading_trials(snapshot, top)
    else:
        trials = [trial for trial in snapshot.trials if trial.status != "pruned"]
    wanted = {trial.record.fingerprint for trial in trials}
    runs = [
        (trial, run)
        for trial, run in snapshot.distinct_runs
        if run.status == "finished" and trial.fingerprint in wanted
    ]
    if not runs:
        raise InputError(f"{spec.name} has no finished {'trial' if top else 'run'} yet")
    return runs
