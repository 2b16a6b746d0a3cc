"""The `confirm` command: retrain the best trials on fresh seeds, and score them on test data."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from arcl_tune.analysis import selection
from arcl_tune.analysis.report.sections.budgets import without_a_winner
from arcl_tune.analysis.results import Results
from arcl_tune.api.arguments import PathLike, to_choice, to_code_choice, to_count
from arcl_tune.api.launch import publish_report, run_study
from arcl_tune.config.key import Key
from arcl_tune.config.nodes import from_python
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.study_file import Options
from arcl_tune.errors import InputError
from arcl_tune.study.confirm import sweep
from arcl_tune.study.confirm.best_file import best_file
from arcl_tune.study.confirm.inputs import refuse_changed_inputs, with_code_checked
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import is_running
from arcl_tune.study.store.snapshot import Snapshot

WINNER_FILE = "best.yaml"

logger = logging.getLogger(__name__)


def confirm(
    study: PathLike,
    *,
    top: int | None = None,
    trials: Sequence[int] | None = None,
    baseline: Mapping[str, Any] | None = None,
    from_defaults: bool = False,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | str | None = None,
    name: str | None = None,
    cpus: float | None = None,
    gpus: float | None = None,
    address: str | None = None,
    retrain: bool = False,
    keep_runs: bool = False,
    progress: bool = True,
    report: bool = True,
) -> Results:
    """Retrain a study's best trials on fresh seeds, and score them on the test split.

    The best validation score of a search is optimistic, and a confirmation gives the score to
    publish. It is a sweep in a folder beside the study, with a variant for each trial. That folder
    also gets `best.yaml`, the settings of the trial that won on validation. That trial's first
    seed is logged to MLflow as a model. The same call resumes the confirmation.

    For a search with variants, each variant's winner is retrained under the variant's name, and
    the report has the table of methods.

    Args:
        study: The folder of a search, or of a sweep that was scored on the validation split.
        top: How many feasible trials to confirm, of each variant if the search has variants.
            With several objectives they come from the Pareto front. Default: 3, or with
            variants 1.
        trials: The numbers of the trials to confirm, in place of the best. They may be infeasible.
            The first takes the winner's place in `best.yaml` and for `baseline`.
        baseline: Also train the winner with these settings changed, such as
            `{"aflc.enabled": False}`. An empty dict means the same as `from_defaults=True`. A
            search with variants takes no baseline.
        from_defaults: Also train a baseline that starts from the study's fixed settings, with
            every searched key at its default. `baseline` then changes these settings.
        preset: Confirm on this preset. Default: the study's.
        overrides: Fixed settings to change for the trials and the baseline alike. A key that the
            study varies is refused.
        seeds: The seeds, as a list or as "7,8,9". The study's own are refused. Default: those of
            an earlier confirmation of this name, or else the three after the study's highest.
        name: The confirmation's name. Default: STUDY-confirm, and on another preset
            STUDY-confirm-PRESET.
        cpus: The CPUs of one run, which is also its number of threads. Default: the study's.
        gpus: The share of a GPU for one run, or 0 for none. Default: the study's.
        address: "auto" or HOST:PORT of a Ray cluster to join. Default: start a private Ray.
        retrain: If the code has changed, keep the study's choice of trials, and train again the
            confirmation's own runs of the former code. The study itself is not retrained.
        keep_runs: If the code has changed, keep the choice and those runs. The report says so.
        progress: Whether to show progress on standard error.
        report: Whether to write the reports of the confirmation and the study at the end.

    Returns:
        The confirmation's results. A failed run raises nothing; check `is_complete` and `counts`.

    Raises:
        InputError: An argument is invalid; the study is still running, has no feasible trial or
            was scored on the test split; or its data, weights or code have changed.
        StudyError: Ray stopped unexpectedly. The confirmation's records are intact.

    Example:
        >>> results = arcl_tune.confirm("studies/aflc_alpha", baseline={"aflc.enabled": False})
        >>> results.trials
    """
    source, on_new_code = StudyFolder(study), to_code_choice(retrain, keep_runs)
    snapshot = _read_search(source)
    tuned = snapshot.study.spec
    numbers = trials_to_confirm(snapshot, top, trials)
    preset = to_choice(preset or tuned.preset, "--preset", PRESETS)
    name = name or f"{source.path.name}-confirm" + (f"-{preset}" if preset != tuned.preset else "")
    target = StudyFolder(source.path.parent / name)
    earlier = target.read_study().spec if target.read_trials() else None
    if earlier and earlier.confirms != snapshot.study.id:
        raise InputError(f"{target.path} holds another study; choose another --name")
    confirmed = selection.records_of(snapshot, numbers, trials is not None, earlier)
    options = Options(preset, overrides, seeds=seeds, name=name, cpus=cpus, gpus=gpus)
    spec = sweep.confirming_study(snapshot, confirmed, earlier, options, baseline, from_defaults)
    refuse_changed_inputs(tuned, spec, sweep.trials_of(snapshot, confirmed))
    spec = with_code_checked(snapshot, spec, earlier, on_new_code)
    _warn(tuned, spec)
    files = {WINNER_FILE: best_file(spec, len(snapshot.trials))}
    results = run_study(spec, source.path.parent, address, on_new_code, progress, report, files)
    if report:
        publish_report(source)
    return results


def trials_to_confirm(
    snapshot: Snapshot, top: int | None, picks: Sequence[int] | None = None
) -> list[int]:
    """The numbers of the picked trials, or else of the best ones."""
    if picks is None:
        return selection.best_trials(snapshot, None if top is None else to_count(top, "--top"))
    if top is not None:
        raise InputError("--top and --trial both choose the trials; give one of them")
    numbers = [Key.of(int).read(item) for item in from_python(picks, "--trial").items()]
    return selection.picked_trials(snapshot, numbers)


def _read_search(source: StudyFolder) -> Snapshot:
    """The study to confirm. It must be at rest, and scored on the validation split."""
    is_in_use, snapshot = is_running(source), source.snapshot()
    if is_in_use and (so_far := sweep.progress_if_unfinished(snapshot)):
        raise InputError(
            f"{source.path} is still running, with {so_far[0]} of {so_far[1]} trials done, so it "
            "has no winner yet; wait for it to end, or stop it to confirm the best trials so far"
        )
    if (spec := snapshot.study.spec).split != "val":
        raise InputError(
            f"{spec.name} was scored on the test split, and test scores must choose nothing; "
            "confirm a study that was scored on the validation split"
        )
    return snapshot


def _warn(tuned: StudySpec, confirming: StudySpec) -> None:
    """Say before the training what might make the user stop it."""
    if confirming.chosen_early:
        warning = "%s is unfinished: these trials are chosen from %d of its %d trials."
        logger.warning(warning, tuned.name, *confirming.chosen_early)
    if any(record.changed_code for record in confirming.confirmed.values()):
        logger.warning("%s chose these trials under other code, and is not retrained.", tuned.name)
    for name, record in confirming.confirmed.items():
        if record.tuning and record.tuning.winner is None:
            logger.warning("%s", without_a_winner(name, record.tuning))
        if not record.is_feasible:
            logger.warning("Trial %d misses the constraints of %s.", record.number, tuned.name)
