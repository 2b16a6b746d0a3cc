"""The lines that a study file needs to resume a study whose defaults have changed since."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from arcl_tune.config.keys import Values, format_value, plugin_methods
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.stored import as_trained, changed_defaults
from arcl_tune.errors import InputError
from arcl_tune.study.setup.coverage import stored_points
from arcl_tune.study.setup.inputs import Inputs
from arcl_tune.study.store.snapshot import Snapshot


class _Point(NamedTuple):
    """A stored trial, or an end of a stored search's space."""

    variant: str | None
    defaults: Values  # what it read that neither the stored study nor the file states
    changed: set[str]  # those of them that are different today


def has_old_default_seeds(stored: StudySpec, spec: StudySpec) -> bool:
    """Whether the seeds differ only because their default has changed."""
    return stored.seeds != spec.seeds and not (stored.names_its_seeds or spec.names_its_seeds)


def advice(snapshot: Snapshot, spec: StudySpec, loaded: Collection[str]) -> str | None:
    """How to go on with the defaults that the study had, or None if it relied on no changed one.

    `loaded` has the plug-ins that the file names. A trial of any other is left out.
    """
    stored, points = snapshot.study.spec, list(_points(snapshot, spec, loaded))
    places: dict[str, Values] = {}
    for key in sorted({key for point in points for key in point.changed}):
        if not (found := _places_for(key, points)):
            return (
                f"The default of {key} has changed since this study began. The old default "
                "followed a setting that the study varies, so no line in the file restores it. "
                "The study can still be reported, evaluated, diagnosed and confirmed. To train "
                "more, use the release that began the study, or start a new one with --name."
            )
        for place, value in found.items():
            places.setdefault(place, {})[key] = value
    lines = []
    for place, values in places.items():
        if spec.kind == "train":
            lines += [f"  --set {key}={format_value(value)}" for key, value in values.items()]
        else:
            lines += [f"  {place}:", *(f"    {k}: {format_value(v)}" for k, v in values.items())]
    if spec.kind != "train" and has_old_default_seeds(stored, spec):
        lines.append("  at the top level (or list more seeds, to add them):")
        lines.append(f"    seeds: {stored.seeds}")
    if not lines:
        return None
    target = "the command" if spec.kind == "train" else "the study file"
    cause = "The study relied on defaults that have changed since."
    closing = "Undo any other change too, or start a new study with --name."
    return "\n".join([f"{cause} To resume it, add this to {target}:", *lines, closing])


def _points(snapshot: Snapshot, spec: StudySpec, loaded: Collection[str]) -> Iterator[_Point]:
    old, inputs = snapshot.study.spec, Inputs()
    stored = [(t.variant, t.params, t.settings) for t in stored_points(snapshot)]
    for variant, params, settings in stored:
        if set(plugin_methods(settings).values()).difference(loaded):
            continue
        params = params | old.variants.get(variant or "", {})
        in_file = spec.fixed | spec.variants.get(variant or "", {})
        stated = {*old.fixed, *params, *in_file, *spec.space, *spec.grid}
        had = as_trained(settings, old.split)
        changed = changed_defaults(old, params, settings, loaded).keys() - stated
        if "data.validation" in changed:  # which matters only if the data has a split of its own
            moved = {key: in_file[key] for key in in_file.keys() & {"data.path"}}
            if not _has_own_validation(settings | moved, inputs):
                changed.remove("data.validation")
        yield _Point(variant, {k: v for k, v in had.items() if k not in stated}, changed)


def _has_own_validation(values: Values, inputs: Inputs) -> bool:
    try:
        return inputs.load_data(values, "val").has_own_validation
    except InputError:  # the difference in the data is shown instead
        return False


def _places_for(key: str, points: list[_Point]) -> dict[str, Any]:
    """Where to state the key, and its value there. Empty if no place gives every point its own."""
    readers = [point for point in points if key in point.defaults]
    groups = {"under fixed": readers}
    if len({point.defaults[key] for point in readers}) > 1:
        variants = dict.fromkeys(point.variant for point in readers if key in point.changed)
        groups = {
            f"under the variant {name}": [point for point in readers if point.variant == name]
            for name in variants
        }
    values = {place: {point.defaults[key] for point in group} for place, group in groups.items()}
    if any(len(distinct) > 1 for distinct in values.values()):
        return {}
    return {place: value for place, (value,) in values.items()}
