"""Start a study, or carry on with the stored one if it is the same experiment."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from arcl_tune.config.keys import format_value
from arcl_tune.config.resolve import complete, plugins_of, weights_source, without_paths
from arcl_tune.config.spec import StudySpec
from arcl_tune.errors import InputError
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.inputs import Inputs
from arcl_tune.study.records import StudyRecord, now
from arcl_tune.study.snapshot import Snapshot


def refuse_changes(folder: StudyFolder, spec: StudySpec, inputs: Inputs | None = None) -> None:
    """Without the inputs, which may be slow to load, this checks all else."""
    if not folder.read_trials():
        return
    snapshot = folder.snapshot()
    differences = list(_differences(snapshot, spec, inputs.digests if inputs else None))
    if inputs and not differences:
        differences += _changed_inputs(snapshot, inputs)
    if differences:
        raise InputError(
            f"{folder.path} holds a different experiment, and was left untouched (stored -> now):\n"
            + "".join(f"  {line}\n" for line in differences)
            + "Undo the change to resume it, or start a new study with --name."
        )


def open_study(folder: StudyFolder, spec: StudySpec, inputs: Inputs) -> StudyRecord:
    """Call this with the folder claimed."""
    refuse_changes(folder, spec, inputs)
    proposed = len(folder.read_trials())
    study = StudyRecord(
        id=uuid.uuid4().hex,
        created_at=now(),
        spec=spec,
        trial_count=max(proposed, int(min(spec.trials, spec.point_count))),
        branch_settings=spec.branch_settings(),
        data_digest=inputs.benchmark.digest,
        digests=inputs.digests,
        class_names=inputs.benchmark.class_names,
    )
    if folder.study_file.exists():
        stored = folder.read_study()
        study.id, study.created_at = stored.id, stored.created_at
        study.auto_precision = stored.auto_precision if proposed else None
        study.digests = stored.digests | inputs.digests  # earlier trials name earlier paths
    inputs.copy_weights_to(folder)
    folder.write_study(study)
    return study


def _changed_inputs(snapshot: Snapshot, inputs: Inputs) -> Iterator[str]:
    """A plug-in may be mended for as long as no run has got anywhere with it."""
    stored = snapshot.study
    if stored.data_digest != inputs.benchmark.digest:
        yield f"the data (digest): {stored.data_digest} -> {inputs.benchmark.digest}"
    begun = [run.settings for _, run in snapshot.runs if run.is_settled or run.progress]
    used = {name for values in begun for name in (*plugins_of(values), weights_source(values))}
    for name, digest in inputs.digests.items():
        if name in used and stored.digests[name] != digest:
            yield f"the content of {name} (digest): {stored.digests[name]} -> {digest}"


def _differences(
    snapshot: Snapshot, spec: StudySpec, digests: Mapping[str, str] | None
) -> Iterator[str]:
    stored, old = snapshot.study, snapshot.study.spec
    yield from _changed(_design(old), _design(spec))
    if any(run.is_settled and run.seed not in spec.seeds for _, run in snapshot.runs):
        yield f"seeds: {old.seeds} -> {spec.seeds} (a seed that has results cannot be removed)"
    searched = old.space.keys() | spec.space.keys()
    lines: list[str] = []
    for before, after in zip(stored.branch_settings, spec.branch_settings(), strict=False):
        # Completing the stored values fills in settings that a later release has added.
        was, now_is = (
            {
                k: v
                for k, v in without_paths(values, known if digests else {}).items()
                if k not in searched
            }
            for values, known in ((complete(before), stored.digests), (after, digests or {}))
        )
        lines += _changed(was, now_is)
    yield from dict.fromkeys(lines)


def _design(spec: StudySpec) -> dict[str, Any]:
    return {
        "command": spec.kind,
        "split": spec.split,
        "objective": ", ".join(spec.objectives),
        "start": spec.start,
        **{f"sampler.{name}": value for name, value in spec.sampler},
        **{f"space.{key}": dimension for key, dimension in spec.space.items()},
    }


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    for key in {**before, **after}:
        if before.get(key) != after.get(key):
            was, now_is = ("not set" if v.get(key) is None else v[key] for v in (before, after))
            yield f"{key}: {format_value(was)} -> {format_value(now_is)}"
