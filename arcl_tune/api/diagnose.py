"""The `diagnose` command: the papers' analyses of finished runs."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arcl_tune.analysis import ranking
from arcl_tune.analysis.differences import described, settings_differences
from arcl_tune.analysis.selection import leading_trials
from arcl_tune.api.arguments import PathLike, choose_device, read_data_path
from arcl_tune.api.launch import publish_report
from arcl_tune.config.nodes import from_python
from arcl_tune.config.study_file import read_seeds
from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.runs.diagnose import DiagnosisRunner
from arcl_tune.study.runs.load import StoredRun, reload_data
from arcl_tune.study.runs.reference import joint_runs, partner
from arcl_tune.study.store.diagnosis import ANALYSES
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.records import RunRecord, TrialRecord
from arcl_tune.study.store.run_log import with_whereabouts
from arcl_tune.study.store.snapshot import Runs, Snapshot, Trial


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
    """Run the papers' analyses on finished runs, and add the findings to the study's report.

    The analyses run in this process, without Ray. Each finding is stored as it is made, so the
    same call does only what is missing or has failed.

    Args:
        study: The study's folder.
        trials: The numbers of the trials to diagnose. Default: the best trial, and in a sweep
            also the first cell. In a confirmation, the search's winner counts as the best. With
            tuned variants, each one's best trial is taken.
        seeds: The seeds to diagnose, as a list or as "0,1". Default: every finished seed.
        reference: A study with runs of the learner `joint`, or the folder of one such run. The
            input-gradient cosine is measured against it, and is left out without it.
        overrides: `{"data.path": PATH}` if the data has moved. No other setting may change.
        device: "cpu", "cuda" or "cuda:N". Default: a GPU if there is one.
        progress: Whether to name each run on standard error.

    Returns:
        The path of the report's page.

    Raises:
        InputError: An argument is invalid, the study is in use, a chosen run has no model, or
            the data is not what the runs were trained on.
        StudyError: An analysis failed. The other analyses are stored and reported first.

    Example:
        >>> page = arcl_tune.diagnose("studies/ablation_components", trials=[0, 3], seeds=[0])
    """
    folder, failures = StudyFolder(study), []
    folder.read_study()  # claiming a mistyped folder would create it
    chosen_seeds = None if seeds is None else read_seeds(from_python(seeds, "--seeds"))
    target = choose_device(device)
    with claimed(folder):
        snapshot = folder.snapshot()
        runs = [StoredRun(folder, *run) for run in runs_to_diagnose(snapshot, trials, chosen_seeds)]
        joint = joint_runs(Path(reference)) if reference else []
        runners = [DiagnosisRunner(run, partner(run, joint) if joint else None) for run in runs]
        left = [(runner.subject.trial, runner.subject.run) for runner in runners if runner.pending]
        benchmarks = reload_data(snapshot.study.spec, left, read_data_path(overrides))
        for number, runner in enumerate(runners, start=1):
            trial, run = runner.subject.trial, runner.subject.run
            name = f"trial {trial.number}, seed {run.seed}"
            if progress:
                print(_progress(runner, name, f"{number} of {len(runners)}"), file=sys.stderr)
            if runner.pending:
                errors = runner.execute(benchmarks[trial.digests[DATA]], target)
                failures += [
                    f"  {name}: {ANALYSES[key]}: {with_whereabouts(text, runner.subject.path, run)}"
                    for key, text in errors.items()
                ]
    publish_report(folder)
    if failures:
        heading = "these analyses failed; run the same command to try them again:"
        raise StudyError("\n".join([heading, *failures]))
    return folder.report / "index.html"


def runs_to_diagnose(
    snapshot: Snapshot, numbers: Sequence[int] | None, seeds: Sequence[int] | None
) -> Runs:
    """The finished runs of these trials on these seeds. A run that cells share is listed once."""
    spec = snapshot.study.spec
    for seed in seeds or ():
        if seed not in spec.seeds:
            raise InputError(f"--seeds: {spec.name} has no seed {seed}; its seeds are {spec.seeds}")
    runs: dict[str, tuple[TrialRecord, RunRecord]] = {}
    for trial in [snapshot.trial(n) for n in numbers] if numbers else _default(snapshot, seeds):
        wanted = [run for run in trial.runs if not seeds or run.seed in seeds]
        finished = [run for run in wanted if run.status == "finished"]
        if not finished or (seeds and finished != wanted):
            states = ", ".join(f"seed {r.seed}: {r.status}" for r in wanted if r not in finished)
            raise InputError(f"trial {trial.record.number} has no model to diagnose ({states})")
        runs |= {trial.record.run_key(run.seed): (trial.record, run) for run in finished}
    return list(runs.values())


def _default(snapshot: Snapshot, seeds: Sequence[int] | None) -> list[Trial]:
    """The best trial. In a sweep, the first cell comes before it, if that cell has models."""
    spec = snapshot.study.spec
    if not (best := leading_trials(snapshot, 1)):
        raise InputError(
            f"{spec.name} has no best trial, because no trial has finished on every seed; "
            "name a trial with --trial"
        )
    baseline = ranking.in_file_order(snapshot)[0]
    finished = {run.seed for run in baseline.runs if run.status == "finished"}
    is_usable = spec.kind == "sweep" and finished and finished.issuperset(seeds or ())
    return [baseline, *best] if is_usable else best


def _progress(runner: DiagnosisRunner, name: str, position: str) -> str:
    if not runner.pending:
        return f"Already diagnosed: {name}"
    text, run = f"Diagnosing {name} ({position})", runner.subject.run
    if runner.reference:
        found = settings_differences([run.settings], [runner.reference.run.settings], run.split)
        text += f"\n  The run and its reference differ in {described(found)}"
    return text
