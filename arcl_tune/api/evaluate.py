"""The `evaluate` command: attack the final models of finished runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arcl_tune.analysis import ranking
from arcl_tune.analysis.confirmation import BASELINE
from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, to_choice, to_count
from arcl_tune.api.observing import observed
from arcl_tune.api.status import status
from arcl_tune.config.keys import KEYS
from arcl_tune.config.nodes import from_python
from arcl_tune.config.stored import as_trained
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.errors import InputError
from arcl_tune.metrics import ATTACKS
from arcl_tune.progress.work import AttackWork
from arcl_tune.study.ray.address import cluster_address
from arcl_tune.study.ray.launch import AttackPlan, Launch
from arcl_tune.study.ray.parent import run_on_ray
from arcl_tune.study.setup.inputs import Inputs
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.records import RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Snapshot

Runs = list[tuple[TrialRecord, RunRecord]]


def runs_to_attack(snapshot: Snapshot, top: int | None) -> Runs:
    pruned = {trial.record.number for trial in snapshot.trials if trial.status == "pruned"}
    runs = [
        (trial, run)
        for trial, run in snapshot.distinct_runs
        if run.status == "finished" and trial.number not in pruned
    ]
    if top:
        spec = snapshot.study.spec
        if spec.confirms:  # in the search's order, since these test scores must choose nothing
            cells = ranking.in_file_order(snapshot)
            best = [cell for cell in cells if cell.record.variant != BASELINE][:top]
        else:
            best = ranking.ranked(snapshot.trials, spec.objectives)[:top]
        wanted = {trial.record.fingerprint for trial in best}
        runs = [(trial, run) for trial, run in runs if trial.fingerprint in wanted]
    if not runs:
        raise InputError(
            f"{snapshot.study.spec.name} has no finished {'trial' if top else 'run'} yet"
        )
    return runs


def reload_data(
    snapshot: Snapshot, runs: Runs, overrides: Mapping[str, Any] | None
) -> dict[str, Benchmark]:
    """The very images that the runs were scored on, by digest."""
    given = from_python(overrides, "--set").dotted(KEYS)
    for key in given.keys() - {"data.path"}:
        raise given[key].error("a trained run keeps its settings; only data.path may change")
    moved = {key: KEYS[key].read(node) for key, node in given.items()}
    spec, inputs = snapshot.study.spec, Inputs()
    for trial, _ in runs:
        # The study's record has the latest path, and the trial's the one that it began with.
        stated = spec.fixed | spec.variants.get(trial.variant or "", {})
        latest = {key: stated[key] for key in stated.keys() & {"data.path"}}
        values = as_trained(trial.settings, spec.split) | latest | moved
        try:
            benchmark = inputs.load_data(values, spec.split)
        except InputError as error:
            raise InputError(f"{error}\nIf the data has moved, add --set data.path=PATH.") from None
        if benchmark.digest != trial.digests.get(DATA):
            raise InputError(f"the data is not what trial {trial.number} was trained and scored on")
    return inputs.benchmarks


def remaining(
    attack: str, images: int | None, runs: Runs, benchmarks: Mapping[str, Benchmark]
) -> AttackPlan:
    classes = max(benchmark.classes for benchmark in benchmarks.values())
    if images is not None and images < classes:
        raise InputError(f"--images: FAA needs an image of each class, so give at least {classes}")
    plan = AttackPlan(attack, images, runs=[])
    for trial, run in runs:
        if not plan.is_met_by(run, benchmarks[trial.digests[DATA]]):
            plan.runs.append((trial.number, run.seed))
    return plan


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
        runs = runs_to_attack(snapshot, top)
        benchmarks = reload_data(snapshot, runs, overrides)
        plan = remaining(attack, images, runs, benchmarks)
        work = AttackWork(folder.path, plan) if progress and plan.runs else None
        with observed(folder, work, report):
            if plan.runs:
                run_on_ray(Launch(folder.path, benchmarks, plan, address))
    return status(folder.path)
