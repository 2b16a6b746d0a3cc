"""Check that the chosen trials would be retrained from what the search trained them with."""

from collections.abc import Mapping

from arcl_tune.config.confirmed import ConfirmedTrial
from arcl_tune.config.spec import StudySpec
from arcl_tune.errors import InputError
from arcl_tune.study.setup.code_changes import OnNewCode, describe_changes
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.store.code import CodeOnDisk, known_code
from arcl_tune.study.store.identity import sources_of
from arcl_tune.study.store.snapshot import Runs, Snapshot, Trial


def refuse_changed_inputs(
    tuned: StudySpec, confirming: StudySpec, trials: Mapping[str, Trial]
) -> None:
    """Refuse data or weights whose content has changed since the trials were trained."""
    on_val = confirming.model_copy(update={"split": "val"})
    inputs = load_inputs(on_val)
    for name, trial in trials.items():
        then = sources_of(tuned.resolve(trial.record.restated(tuned)))
        now = sources_of(on_val.resolve(on_val.variants[name]))
        for part, source in then.items():
            if now.get(part) == source and inputs.digests[source] != trial.record.digests[part]:
                raise InputError(
                    f"{part} ({source}) has changed since trial {trial.record.number} was "
                    "trained; restore it, or give the original's place with --set"
                )


def with_code_checked(
    snapshot: Snapshot, confirming: StudySpec, earlier: StudySpec | None, on_new_code: OnNewCode
) -> StudySpec:
    """The confirmation, with a mark on each trial that was chosen under other code.

    Raises an InputError unless the user accepts such a choice, now or in an earlier launch.
    """
    accepted = {r.number for r in earlier.confirmed.values() if r.changed_code} if earlier else ()
    confirmed: dict[str, ConfirmedTrial] = dict(confirming.confirmed)
    undecided: Runs = []
    for name, record in confirming.confirmed.items():
        runs = [] if record.number is None else _with_code(snapshot, snapshot.trial(record.number))
        if (is_changed := describe_changes(runs)) and record.number not in accepted:
            undecided += runs
        if is_changed or any(run.kept_with for _, run in runs):
            confirmed[name] = record.model_copy(update={"changed_code": True})
    if undecided and on_new_code == "stop":
        name = snapshot.study.spec.name
        raise InputError(
            f"{name} chose its trials under other code. {describe_changes(undecided)}\n"
            f"To choose under the new code, run the {snapshot.study.spec.kind} again with "
            "--retrain, and then confirm it. To keep the choice, repeat this command with:\n"
            "  --keep-runs  to keep the confirmation's own runs too, if it has any.\n"
            "  --retrain    to train those again. The report says how the trials were chosen."
        )
    return confirming.model_copy(update={"confirmed": confirmed})


def _with_code(snapshot: Snapshot, trial: Trial) -> Runs:
    """A trial's runs, with what is known of the code of those that have recorded none."""
    record, disk = trial.record, CodeOnDisk()
    return [
        (record, run.model_copy(update={"code": known_code(snapshot.study, record, run, disk)}))
        for run in trial.runs
    ]
