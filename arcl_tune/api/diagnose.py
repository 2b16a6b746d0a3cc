"""The `diagnose` command: the papers' analyses of finished runs."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from arcl_tune.analysis import confirmation, ranking
from arcl_tune.analysis.differences import described, settings_differences
from arcl_tune.api.arguments import PathLike, choose_device
from arcl_tune.api.evaluate import Runs, reload_data
from arcl_tune.api.observing import publish_report
from arcl_tune.config.nodes import from_python
from arcl_tune.config.study_file import read_seeds
from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.runs.diagnose import DiagnosisRunner
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.runs.reference import joint_runs, partner
from arcl_tune.study.store.diagnosis import ANALYSES
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.records import RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Snapshot, Trial


def diagnose_study(
    folder: StudyFolder,
    *,
    trials: Sequence[int] | None,
    seeds: Sequence[int] | None,
    reference: Path | None,
    overrides: Mapping[str, Any] | None,
    device: torch.device,
    say: Callable[[str], None],
) -> None:
    """Raises StudyError if an analysis failed, once all the others are stored."""
    folder.read_study()  # or claiming would create a mistyped folder
    failures = []
    with folder.claimed():
        snapshot = folder.snapshot()
        runs = runs_to_diagnose(snapshot, trials, seeds)
        joint = joint_runs(reference) if reference else []
        subjects = [StoredRun(folder, trial, run) for trial, run in runs]
        partners = [partner(subject, joint) if joint else None for subject in subjects]
        runners = list(map(DiagnosisRunner, subjects, partners))
        left = [(runner.subject.trial, runner.subject.run) for runner in runners if runner.pending]
        benchmarks = reload_data(snapshot, left, overrides)
        for number, (runner, paired) in enumerate(zip(runners, partners, strict=True), start=1):
            trial, run = runner.subject.trial, runner.subject.run
            name = f"trial {trial.number}, seed {run.seed}"
            if not runner.pending:
                say(f"Already diagnosed: {name}")
                continue
            say(f"Diagnosing {name} ({number} of {len(runners)})")
            if paired:
                found = settings_differences([run.settings], [paired.run.settings], run.split)
                say(f"  It and its reference differ in {described(found)}")
            errors = runner.execute(benchmarks[trial.digests[DATA]], device)
            failures += [f"  {name}: {ANALYSES[key]}: {error}" for key, error in errors.items()]
    if failures:
        raise StudyError("\n".join(["these failed; the same command tries them again:", *failures]))


def runs_to_diagnose(
    snapshot: Snapshot, numbers: Sequence[int] | None, seeds: Sequence[int] | None
) -> Runs:
    spec = snapshot.study.spec
    for seed in seeds or ():
        if seed not in spec.seeds:
            raise InputError(f"--seeds: {spec.name} has no seed {seed}, only {spec.seeds}")
    runs: dict[str, tuple[TrialRecord, RunRecord]] = {}
    for trial in _named(snapshot, numbers) if numbers else _default(snapshot, seeds):
        wanted = [run for run in trial.runs if not seeds or run.seed in seeds]
        finished = [run for run in wanted if run.status == "finished"]
        if not finished or (seeds and finished != wanted):
            states = ", ".join(f"seed {r.seed}: {r.status}" for r in wanted if r not in finished)
            raise InputError(f"trial {trial.record.number} has no model to diagnose ({states})")
        runs |= {trial.record.run_key(run.seed): (trial.record, run) for run in finished}
    return list(runs.values())


def _named(snapshot: Snapshot, numbers: Sequence[int]) -> list[Trial]:
    name, count = snapshot.study.spec.name, len(snapshot.trials)
    for number in numbers:
        if not 0 <= number < count:
            present = f"its trials are 0 to {count - 1}" if count else "it has none yet"
            raise InputError(f"--trial: {name} has no trial {number}; {present}")
    return [snapshot.trials[number] for number in numbers]


def _default(snapshot: Snapshot, seeds: Sequence[int] | None) -> list[Trial]:
    """The best trial, after a sweep's baseline if that has models."""
    spec = snapshot.study.spec
    best = ranking.ranked(snapshot.trials, spec.objectives)[:1]
    if spec.confirms:  # the search's winner, since these test scores must choose nothing
        best = [t for t in snapshot.trials if t.record.variant == confirmation.winner_name(spec)]
    if not best:
        raise InputError(
            f"{spec.name} has no trial whose every seed has finished, so none is best; "
            "name one with --trial"
        )
    baseline = ranking.in_file_order(snapshot)[0]
    finished = {run.seed for run in baseline.runs if run.status == "finished"}
    is_usable = spec.kind == "sweep" and finished and finished.issuperset(seeds or ())
    return [baseline, *best] if is_usable else best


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
