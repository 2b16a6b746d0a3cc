"""Start a study, or carry on with the stored one if it is the same experiment."""

import uuid
from collections.abc import Collection, Iterator, Mapping

from arcl_tune.config.keys import Values, format_value
from arcl_tune.config.protocol import Split
from arcl_tune.config.resolve import complete
from arcl_tune.config.rules import read_on
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.stored import as_trained
from arcl_tune.errors import InputError
from arcl_tune.study.setup import old_defaults
from arcl_tune.study.setup.inputs import Inputs
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import digests_of, plugins_of, sources_of, without_paths
from arcl_tune.study.store.records import StudyRecord, now
from arcl_tune.study.store.snapshot import Snapshot

Digests = Mapping[str, str]
_DIFFERENCES_SHOWN = 20


def refuse_changes(folder: StudyFolder, spec: StudySpec, inputs: Inputs | None = None) -> None:
    """Raise an InputError if the folder holds a different experiment, and list the differences.

    Without the inputs, which may be slow to load, everything but their content is compared.
    """
    if not folder.read_trials():
        return
    snapshot = folder.snapshot()
    digests = inputs.digests if inputs else {}
    differences = list(_changed_design(snapshot, spec))
    if spec.kind == snapshot.study.spec.kind == "sweep":
        differences += _changed_cells(snapshot, spec, digests)
    else:
        differences += _changed_branches(snapshot.study, spec, digests)
        differences = differences or list(_changed_trials(snapshot, spec))
    differences = list(dict.fromkeys(differences or _changed_content(snapshot, digests)))
    if differences:
        advice = old_defaults.advice(snapshot, spec)
        raise InputError(
            f"{folder.path} holds a different experiment, and was left untouched (stored -> now):\n"
            + "".join(f"  {line}\n" for line in differences[:_DIFFERENCES_SHOWN])
            + (advice or "Undo the change to resume it, or start a new study with --name.")
        )


def open_study(folder: StudyFolder, spec: StudySpec, inputs: Inputs) -> StudyRecord:
    """Write the study's record for this launch. The caller must have claimed the folder."""
    refuse_changes(folder, spec, inputs)
    proposed = len(folder.read_trials())
    study = StudyRecord(
        id=uuid.uuid4().hex,
        created_at=now(),
        spec=spec,
        trial_count=max(proposed, int(min(spec.trials, spec.point_count))),
        branch_settings=[] if spec.kind == "sweep" else spec.branch_settings(),
        digests=inputs.digests,
    )
    if folder.study_file.exists():
        stored = folder.read_study()
        study.id, study.created_at = stored.id, stored.created_at
        study.auto_precision = stored.auto_precision if proposed else None
    inputs.copy_weights_to(folder)
    folder.write_study(study)
    return study


def _changed_design(snapshot: Snapshot, spec: StudySpec) -> Iterator[str]:
    """Differences in how the study is run: its command, split, search and seeds."""
    old = snapshot.study.spec
    yield from _changed(_design(old), _design(spec))
    if any(run.is_settled and run.seed not in spec.seeds for _, run in snapshot.runs):
        yield f"seeds: {old.seeds} -> {spec.seeds} (a seed that has results cannot be removed)"
    elif spec.stopping and any(a != b for a, b in zip(old.seeds, spec.seeds, strict=False)):
        yield f"seeds: {old.seeds} -> {spec.seeds} (stopping uses their order; add at the end)"
    elif old_defaults.has_old_default_seeds(old, spec):
        yield f"seeds: {old.seeds} -> {spec.seeds} (the default)"


def _design(spec: StudySpec) -> Values:
    search = {
        "objective": ", ".join(spec.objectives),
        "start": spec.start,
        "stopping": spec.stopping,
        **{f"sampler.{name}": value for name, value in spec.sampler},
        **{f"space.{key}": dimension for key, dimension in spec.space.items()},
    }
    return {"command": spec.kind, "split": spec.split, **({} if spec.kind == "sweep" else search)}


def _changed_branches(study: StudyRecord, spec: StudySpec, digests: Digests) -> Iterator[str]:
    """Differences in the settings that a search does not vary, at the ends of its space."""
    searched = study.spec.space.keys() | spec.space.keys()
    for before, after in zip(study.branch_settings, spec.branch_settings(), strict=False):
        stored = digests_of(before, study.digests)
        was, now_is = _comparable(study.spec.split, before, stored, after, digests)
        yield from _changed(was, now_is, ignored=searched)


def _changed_trials(snapshot: Snapshot, spec: StudySpec) -> Iterator[str]:
    """Differences in each stored trial. A default may differ inside the space only."""
    for trial in (trial.record for trial in snapshot.trials):
        after = spec.resolve(trial.params)
        yield from _changed(*_comparable(spec.split, trial.settings, {}, after, {}))


def _changed_cells(snapshot: Snapshot, spec: StudySpec, digests: Digests) -> Iterator[str]:
    """The stored cells that the sweep has lost, and the differences in the other ones."""
    old, cells = snapshot.study.spec, {spec.cell_key(*cell): cell.params for cell in spec.cells()}
    for trial in (trial.record for trial in snapshot.trials):
        if (key := old.cell_key(trial.variant, trial.params)) in cells:
            after = spec.resolve(cells[key])
            was, now_is = _comparable(old.split, trial.settings, trial.digests, after, digests)
            yield from _changed(was, now_is)
        else:
            yield f"the cell {trial.label}: in the sweep -> removed"


def _comparable(
    split: Split, before: Values, stored: Digests, after: Values, digests: Digests
) -> tuple[Values, Values]:
    """A run's stored and present settings, with digests in place of paths."""
    # Completing the stored values fills in settings that a later release has added.
    was = without_paths(read_on(split, complete(before)), stored if digests else {})
    return was, without_paths(after, digests_of(after, digests))


def _changed_content(snapshot: Snapshot, digests: Digests) -> Iterator[str]:
    """Inputs whose content differs. A plug-in may change until a run has trained with it."""
    for trial, run in snapshot.runs:
        for part, source in sources_of(as_trained(trial.settings, run.split)).items():
            is_code = part in plugins_of(trial.settings)
            was = snapshot.study.digests.get(source) if is_code else trial.digests.get(part)
            if digests.get(source, was) != was and (run.is_settled or run.progress or not is_code):
                yield f"the content of {source} (digest): {was} -> {digests[source]}"


def _changed(before: Values, after: Values, ignored: Collection[str] = ()) -> Iterator[str]:
    """A line "KEY: OLD -> NEW" for each value that differs."""
    for key in {**before, **after}:
        if key not in ignored and before.get(key) != after.get(key):
            was, now_is = ("not set" if v.get(key) is None else v[key] for v in (before, after))
            yield f"{key}: {format_value(was)} -> {format_value(now_is)}"
