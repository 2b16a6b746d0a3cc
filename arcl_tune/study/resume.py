"""Start a study, or carry on with the stored one if it is the same experiment."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from arcl_tune.config.keys import format_value
from arcl_tune.config.resolve import complete, without_paths
from arcl_tune.config.spec import StudySpec
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.errors import InputError
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.records import StudyRecord, now
from arcl_tune.study.snapshot import Snapshot


def refuse_changes(folder: StudyFolder, spec: StudySpec, data_digest: str | None = None) -> None:
    """Without a digest this checks all but the data, which may be slow to load."""
    if not folder.read_trials():
        return
    stored = folder.read_study()
    differences = list(_differences(folder.snapshot(), spec))
    if data_digest not in (None, stored.data_digest):
        differences.append(f"the data (digest): {stored.data_digest} -> {data_digest}")
    if differences:
        raise InputError(
            f"{folder.path} holds a different experiment, and was left untouched (stored -> now):\n"
            + "".join(f"  {line}\n" for line in differences)
            + "Undo the change to resume it, or start a new study with --name."
        )


def open_study(folder: StudyFolder, spec: StudySpec, benchmark: Benchmark) -> StudyRecord:
    """Call this with the folder claimed."""
    refuse_changes(folder, spec, benchmark.digest)
    proposed = len(folder.read_trials())
    study = StudyRecord(
        id=uuid.uuid4().hex,
        created_at=now(),
        spec=spec,
        trial_count=max(proposed, int(min(spec.trials, spec.point_count))),
        branch_settings=spec.branch_settings(),
        data_digest=benchmark.digest,
        class_names=benchmark.class_names,
    )
    if folder.study_file.exists():
        stored = folder.read_study()
        study.id, study.created_at = stored.id, stored.created_at
        study.auto_precision = stored.auto_precision if proposed else None
    folder.write_study(study)
    return study


def _differences(snapshot: Snapshot, spec: StudySpec) -> Iterator[str]:
    stored, old = snapshot.study, snapshot.study.spec
    yield from _changed(_design(old), _design(spec))
    if any(run.is_settled and run.seed not in spec.seeds for _, run in snapshot.runs):
        yield f"seeds: {old.seeds} -> {spec.seeds} (a seed that has results cannot be removed)"
    searched = old.space.keys() | spec.space.keys()
    lines: list[str] = []
    for before, after in zip(stored.branch_settings, spec.branch_settings(), strict=False):
        # Completing the stored values fills in settings that a later release has added.
        was, now_is = (
            {key: value for key, value in without_paths(values).items() if key not in searched}
            for values in (complete(before), after)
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
