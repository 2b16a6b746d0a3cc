"""Start a study, or carry on with the stored one if it is the same experiment."""

import uuid
from collections import Counter
from collections.abc import Iterator

from arcl_tune.config.keys import DEFAULTS, plugin_methods
from arcl_tune.config.precision import PrecisionEvidence
from arcl_tune.config.spec import Cell, StudySpec
from arcl_tune.errors import InputError
from arcl_tune.study.setup import old_defaults
from arcl_tune.study.setup.changes import describe_launch
from arcl_tune.study.setup.code_changes import OnNewCode, add_trial, settle_code
from arcl_tune.study.setup.coverage import TrialMatcher, differences, stored_points
from arcl_tune.study.setup.inputs import Inputs
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.records import StudyRecord, now
from arcl_tune.study.store.snapshot import Snapshot

_DIFFERENCES_SHOWN = 20


def refuse_changes(folder: StudyFolder, spec: StudySpec, inputs: Inputs | None = None) -> None:
    """Raise an InputError if the folder holds a different experiment, and list the differences.

    Without the inputs, which may be slow to load, everything but their content is compared.
    """
    if not folder.read_trials():
        return
    snapshot = folder.snapshot()
    matcher = TrialMatcher(spec, snapshot.study.spec, inputs.digests if inputs else {})
    found = [*_changed_design(snapshot, spec), *_changed_settings(snapshot, spec, matcher)]
    if lines := list(dict.fromkeys(found)):
        advice = old_defaults.advice(snapshot, spec, matcher.plugins)
        raise InputError(
            f"{folder.path} holds a different experiment, and was left untouched (stored -> now):\n"
            + "".join(f"  {line}\n" for line in lines[:_DIFFERENCES_SHOWN])
            + (advice or "Undo the change to resume it, or start a new study with --name.")
        )


def next_study(folder: StudyFolder, spec: StudySpec, inputs: Inputs) -> StudyRecord:
    """The record that a launch would write, with the stored trials placed in the file's terms."""
    return _next_study(folder, spec, inputs)[0]


def open_study(
    folder: StudyFolder, spec: StudySpec, inputs: Inputs, on_new_code: OnNewCode = "stop"
) -> list[str]:
    """Write the study's record and a sweep's new cells, and return lines on what has changed.

    The caller must have claimed the folder.
    """
    study, new_cells = _next_study(folder, spec, inputs)
    lines, stored = [], len(folder.read_trials())
    if stored:
        before, after = folder.snapshot(), folder.snapshot(study)
        lines = describe_launch(before, after) + settle_code(folder, after, on_new_code)
        if _basis_of_halving(before.study) != _basis_of_halving(study):
            for trial in folder.snapshot(study).trials:
                folder.withdraw_pruning(trial)
    inputs.copy_weights_to(folder)
    folder.write_study(study)
    for number, (variant, params) in enumerate(new_cells, start=stored):
        add_trial(folder, study, study.new_trial(number, params, variant))
    return lines


def open_single_run(
    folder: StudyFolder, spec: StudySpec, inputs: Inputs, on_new_code: OnNewCode = "stop"
) -> list[str]:
    """Open a study of one run that this process will train, and write its trial."""
    lines = open_study(folder, spec, inputs, on_new_code)
    if not folder.read_trials():
        folder.write_trial(folder.read_study().new_trial(0, {}))
    return lines


def _next_study(
    folder: StudyFolder, spec: StudySpec, inputs: Inputs
) -> tuple[StudyRecord, list[Cell]]:
    refuse_changes(folder, spec, inputs)
    trials = folder.read_trials()
    stored = folder.read_study() if folder.study_file.exists() else None
    standing = [stored.placed(trial) for trial in trials] if stored else trials
    matcher = TrialMatcher(spec, stored.spec if stored else spec, inputs.digests)
    coverage = matcher.coverage(standing)
    kept = Counter(c.variant for n, c in coverage.placed.items() if n not in coverage.dropped)
    budgets = {
        variant: max(kept[variant], int(min(search.trials, search.point_count)))
        for variant, search in spec.searches().items()
    }
    study = StudyRecord(
        id=uuid.uuid4().hex,
        created_at=now(),
        spec=spec,
        trial_count=sum(budgets.values()),
        budgets={variant: count for variant, count in budgets.items() if variant},
        branch_settings=[] if spec.kind == "sweep" else spec.branch_settings(),
        moved={
            number: cell
            for number, cell in coverage.placed.items()
            if cell != (trials[number].variant, trials[number].params)
        },
        dropped=coverage.dropped,
        digests=inputs.digests,
    )
    if stored:
        study.id, study.created_at = stored.id, stored.created_at
        if trials:
            study.auto_precision = stored.auto_precision
            study.precision_evidence = stored.precision_evidence
    if not study.auto_precision and inputs.multiply_adds:
        by_size = PrecisionEvidence(multiply_adds=max(inputs.multiply_adds))
        study = study.with_evidence(by_size) if by_size.is_small else study
    return study, coverage.new_cells


def _basis_of_halving(study: StudyRecord) -> object:
    """What the verdicts of successive halving rest on."""
    spec, variants = study.spec, {n: cell.variant for n, cell in study.moved.items()}
    regrouped = variants if spec.variants else {}
    return spec.objectives, spec.constraints, spec.stopping, study.dropped.keys(), regrouped


def _changed_design(snapshot: Snapshot, spec: StudySpec) -> Iterator[str]:
    """Differences in how the study is run: its command, split and seeds."""
    old = snapshot.study.spec
    yield from differences(*({"command": each.kind, "split": each.split} for each in (old, spec)))
    runs = (run for trial in snapshot.trials + snapshot.dropped for run in trial.runs)
    if any(run.is_settled and run.seed not in spec.seeds for run in runs):
        yield f"seeds: {old.seeds} -> {spec.seeds} (a seed that has results cannot be removed)"
    elif spec.stopping and any(a != b for a, b in zip(old.seeds, spec.seeds, strict=False)):
        yield f"seeds: {old.seeds} -> {spec.seeds} (stopping uses their order; add at the end)"
    elif old_defaults.has_old_default_seeds(old, spec):
        yield f"seeds: {old.seeds} -> {spec.seeds} (the default)"


def _changed_settings(snapshot: Snapshot, spec: StudySpec, matcher: TrialMatcher) -> Iterator[str]:
    """Differences in each trial's settings, apart from those that either file varies."""
    old = snapshot.study.spec
    varied = {*old.space, *old.grid, *spec.space, *spec.grid}
    in_any_variant = {key for own in spec.variants.values() for key in own}
    for trial in stored_points(snapshot):
        own = {*varied, *trial.params, *spec.variants.get(trial.variant or "", in_any_variant)}
        if not (had := matcher.settings_of(trial)):  # its plug-in cannot be asked
            named = plugin_methods(trial.settings).items()
            was = {key: name for key, name in named if key in matcher.read_keys - own}
            yield from differences(was, {key: (DEFAULTS | spec.fixed)[key] for key in was})
            continue
        sides = matcher.sides(trial, had, {key: had[key] for key in own if key in had})
        # What only dropped trials read has had to leave the file with them.
        kept = matcher.read_keys | {DATA}
        yield from differences(*({k: v for k, v in side.items() if k in kept} for side in sides))
