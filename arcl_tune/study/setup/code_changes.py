"""What a launch does when the code of stored runs has changed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from arcl_tune.config.keys import format_value, is_plugins_own, plugin_methods
from arcl_tune.errors import InputError
from arcl_tune.study.store.code import CodeOnDisk, known_code
from arcl_tune.study.store.folder import StudyFolder, studies_in
from arcl_tune.study.store.identity import plugins_of
from arcl_tune.study.store.records import Code, RunRecord, StudyRecord, TrialRecord
from arcl_tune.study.store.set_aside import SET_ASIDE, is_trained, set_aside
from arcl_tune.study.store.snapshot import Runs, Snapshot, Trial
from arcl_tune.text import counted, first_lines

OnNewCode = Literal["stop", "retrain", "keep"]


@dataclass(frozen=True)
class ChangedRun:
    """A trained run whose code is not the present code."""

    trial: TrialRecord
    run: RunRecord
    changes: Code  # the files and a plug-in's defaults that differ, as they are now
    is_kept: bool  # the user has accepted these very changes


def settle_code(folder: StudyFolder, snapshot: Snapshot, on_new_code: OnNewCode) -> list[str]:
    """Deal with the runs whose code has changed, and return lines that say what was done.

    `snapshot` has the record that the launch is about to write. Its `assumed_code` is filled in.
    """
    study, changed = snapshot.study, _changed_in(folder, snapshot)
    undecided = [each for each in changed if not each.is_kept]
    if undecided and on_new_code == "stop":
        raise InputError(_question(folder, undecided, len(changed) - len(undecided)))
    study.assumed_code = _assumed_code(folder, snapshot)
    lines = []
    if changed and on_new_code == "retrain":
        place = folder.path / SET_ASIDE
        lines = [
            *_description(changed),
            f"They are trained again. Their former results are in {place}.",
        ]
        # With its new defaults, a trial may arrive at the runs of a dropped one.
        while changed:
            _set_aside(folder, snapshot, changed)
            changed = _changed_in(folder, snapshot := folder.snapshot(study))
    elif undecided:
        lines = [*_description(undecided), "They are kept, and listed under Health."]
    _mark_and_rewrite(folder, snapshot, kept=changed)
    return lines


def add_trial(folder: StudyFolder, study: StudyRecord, trial: TrialRecord) -> None:
    """Write a new trial. A dropped one may have left runs under the same fingerprint.

    Those of other code are set aside, and no verdict of halving carries over.
    """
    inherited = folder.read_with_runs(study, trial)
    folder.withdraw_pruning(inherited)
    disk = CodeOnDisk()
    for run in _trained(folder, inherited):
        files = disk.changes(run.settings, known_code(study, trial, run, disk))
        if not files.items() <= run.kept_with.items():
            set_aside(folder, trial, run.seed)
    folder.write_trial(trial)


def changed_runs(folder: StudyFolder, study: StudyRecord) -> list[ChangedRun]:
    """The trained runs of other code among those that `study` covers. Nothing is written."""
    return _changed_in(folder, folder.snapshot(study))


def _changed_in(folder: StudyFolder, snapshot: Snapshot) -> list[ChangedRun]:
    stored, study, disk = _stored(folder), snapshot.study, CodeOnDisk()
    found: dict[str, ChangedRun] = {}
    for trial in snapshot.trials:
        if not _trained(folder, trial) and _is_outdated(study, trial.record):
            trial = folder.read_with_runs(study, _rewritten(study, trial.record))
        record, defaults = trial.record, _new_defaults(study, trial.record)
        # A trial that was kept goes on with its former defaults, on its other seeds too.
        in_trial = {item for run in trial.runs for item in run.kept_with.items()}
        for run in _trained(folder, trial):
            files = disk.changes(run.settings, known_code(stored, record, run, disk))
            is_kept = files.items() <= run.kept_with.items() and defaults.items() <= in_trial
            earlier = found.get(key := record.run_key(run.seed))
            if (files or defaults) and (not earlier or (defaults and not is_kept)):
                found[key] = ChangedRun(record, run, files | defaults, is_kept)
    return list(found.values())


def describe_changes(runs: Runs) -> str | None:
    """Name the files that have changed since these runs finished, and the runs.

    It is None if the code is the same, is not known, or the user has kept the runs with it.
    """
    disk, changed = CodeOnDisk(), []
    for trial, run in runs:
        if run.code and run.ran_to_its_end:
            files = disk.changes(run.settings, run.code)
            if not files.items() <= run.kept_with.items():
                changed.append(ChangedRun(trial, run, files, is_kept=False))
    return "\n".join(_description(changed)) if changed else None


def _trained(folder: StudyFolder, trial: Trial) -> list[RunRecord]:
    return [run for run in trial.runs if is_trained(folder, trial.record, run)]


def _rewritten(study: StudyRecord, trial: TrialRecord) -> TrialRecord:
    return study.new_trial(trial.number, trial.params, trial.variant)


def _is_outdated(study: StudyRecord, trial: TrialRecord) -> bool:
    """Whether a trial has a plug-in's former defaults, or its code in the fingerprint.

    An edit may also change which other settings it reads, such as the steps of the attack.
    """
    if trial.digests.keys() & plugins_of(trial.settings) or _new_defaults(study, trial):
        return True
    has_plugin = bool(plugin_methods(trial.settings))
    return has_plugin and trial.settings.keys() != study.spec.resolve(trial.params).keys()


def _new_defaults(study: StudyRecord, trial: TrialRecord) -> Code:
    """The settings that its plug-ins would now give the trial in place of its stored ones."""
    if not plugin_methods(trial.settings):
        return {}
    was, now_is = trial.settings, study.spec.resolve(trial.params)
    return {
        key: format_value(now_is[key]) if key in now_is else "removed"
        for key in sorted(was.keys() | now_is.keys())
        if is_plugins_own(key, was)
        and (key in was, was.get(key)) != (key in now_is, now_is.get(key))
    }


def _stored(folder: StudyFolder) -> StudyRecord:
    """The study's record. A confirmation of format 1 is taken to have its search's code."""
    stored = folder.read_study()
    if stored.format > 1 or not stored.spec.confirms:
        return stored
    for file in studies_in(folder.path.parent):
        with suppress(InputError, OSError):
            if (search := StudyFolder(file.parent).read_study()).id == stored.spec.confirms:
                stored.assumed_code = search.assumed_code
    return stored


def _assumed_code(folder: StudyFolder, snapshot: Snapshot) -> Code:
    """The code that the runs of format 1 are taken to have, so that a later change is noticed."""
    stored, disk = _stored(folder), CodeOnDisk()
    assumed = dict(stored.assumed_code)
    for trial in snapshot.trials + snapshot.dropped:
        for run in _trained(folder, trial):
            if run.code is None:
                assumed = known_code(stored, trial.record, run, disk) | assumed
    return assumed


def _set_aside(folder: StudyFolder, snapshot: Snapshot, changed: list[ChangedRun]) -> None:
    """Set the runs aside. After a kill at any point, the runs that are left are asked about."""
    keys = {each.trial.run_key(each.run.seed) for each in changed}
    variants = set()
    for trial in snapshot.trials:
        if any(trial.record.run_key(run.seed) in keys for run in trial.runs):
            variants.add(trial.record.variant)
        # A verdict of halving rests on the trial's own runs and on those of the earlier trials.
        if trial.record.variant in variants:
            folder.withdraw_pruning(trial)
    for each in changed:
        set_aside(folder, each.trial, each.run.seed)


def _mark_and_rewrite(folder: StudyFolder, snapshot: Snapshot, kept: list[ChangedRun]) -> None:
    """Mark the kept runs and no others, and give untrained trials a plug-in's new defaults."""
    study = snapshot.study
    marks = {each.trial.run_key(each.run.seed): each.changes for each in kept}
    for trial in snapshot.trials:
        record, trained = trial.record, _trained(folder, trial)
        if not trained and _is_outdated(study, record):
            folder.write_trial(_rewritten(study, record))
        for run in trained:
            if run.kept_with != (mark := marks.get(record.run_key(run.seed), {})):
                run.kept_with = mark
                folder.write_run(record, run)


def _question(folder: StudyFolder, changed: list[ChangedRun], kept: int) -> str:
    also = f", and the {counted(kept, 'run')} that you kept before" if kept else ""
    return "\n".join(
        [
            *_description(changed),
            f"{folder.path} was left untouched. Restore the code, or repeat the command with:",
            f"  --retrain    to train these runs again{also}. Nothing is deleted.",
            "  --keep-runs  if the change does not affect them. The report says so under Health.",
        ]
    )


def _description(changed: list[ChangedRun]) -> Iterator[str]:
    """Lines that name the files, and the runs by trial."""
    names = sorted({name for each in changed for name in each.changes})
    yield f"The code has changed since it trained {counted(len(changed), 'run')}:"
    yield from first_lines(n if n.endswith(".py") else f"the default of {n}" for n in names)
    by_trial: dict[int, list[ChangedRun]] = {}
    for each in changed:
        by_trial.setdefault(each.trial.number, []).append(each)
    yield "The runs are:"
    yield from first_lines(map(_trial_line, by_trial.values()))


def _trial_line(changed: list[ChangedRun]) -> str:
    trial, seeds = changed[0].trial, ", ".join(str(each.run.seed) for each in changed)
    label = f": {trial.label}" if trial.label else ""
    return f"trial {trial.number}, seed{'s' if len(changed) > 1 else ''} {seeds}{label}"
