"""The first lines of a launch whose study file has changed: what changed, and what was kept."""

from collections.abc import Iterator

from arcl_tune.config.keys import Values, format_point, format_value
from arcl_tune.config.plugins import is_plugin
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.setup.coverage import differences
from arcl_tune.study.store.snapshot import Snapshot
from arcl_tune.text import first_lines


def describe_launch(before: Snapshot, after: Snapshot) -> list[str]:
    """The lines for the same folder, read under the stored record and under the new one."""
    if after.study.spec.confirms:
        return list(_other_choices(before, after))
    changes = list(differences(_question(before.study.spec), _question(after.study.spec)))
    if not changes and before.study.dropped.keys() == after.study.dropped.keys():
        return []
    return ["The study has changed (stored -> now):", *first_lines(changes), *_fate(before, after)]


def _other_choices(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """The lines for a confirmation, whose study file the user has not written."""
    left = [t.record for t in before.trials if t.record.number in after.study.dropped]
    if left:
        yield "These earlier choices leave the confirmation, and stay in 'arcl-tune export':"
        yield from first_lines([trial.label for trial in left])


def _question(spec: StudySpec) -> Values:
    """What may change between launches, by the keys of the study file."""
    question: Values = {
        **{f"space.{key}": str(dimension) for key, dimension in spec.space.items()},
        **{f"grid.{k}": f"[{', '.join(map(format_value, v))}]" for k, v in spec.grid.items()},
        **{f"variants.{name}": _braced(own) for name, own in spec.variants.items()},
        "seeds": spec.seeds,
    }
    if spec.kind != "search":
        return question
    return question | {
        "objective": ", ".join(spec.objectives),
        **{f"constraints.{metric}": str(bounds) for metric, bounds in spec.constraints.items()},
        **{f"sampler.{name}": value for name, value in spec.sampler},
        "start": ", ".join(map(_braced, spec.start)) or None,
        "stopping": spec.stopping and f"halving by a factor of {spec.stopping.factor}",
        "trials": spec.trials,
    }


def _braced(values: Values) -> str:
    return f"{{{format_point(dict(sorted(values.items())))}}}"


def _fate(before: Snapshot, after: Snapshot) -> Iterator[str]:
    """What becomes of the stored trials."""
    old, new = before.study, after.study
    stored, kept = len(before.trials) + len(before.dropped), len(after.trials)
    yield f"Stored trials that apply and are kept: {kept} of {stored}."
    if back := sorted(old.dropped.keys() - new.dropped.keys()):
        yield f"Trials that are in the ranking again: {', '.join(map(str, back))}."
    varied = {*old.spec.space, *old.spec.grid}
    for key in (key for key in (*new.spec.space, *new.spec.grid) if key not in varied):
        if values := {t.record.params[key] for t in after.trials if key in t.record.params}:
            stood = format_value(values.pop()) if len(values) == 1 else "the values that they had"
            yield f"For {key}, they stand at {stood}."
    if dropped := sorted(new.dropped.keys() - old.dropped.keys()):
        yield "These trials leave the ranking, and stay in 'arcl-tune export':"
        yield from first_lines([f"trial {number}: {new.dropped[number]}" for number in dropped])
    if new.spec.kind == "search" and new.trial_count == kept:
        yield from _spent_budget(list(after.searches().values()))
    if new.spec.kind == "search" and kept:
        yield from _added_trials(old.spec, new.spec)


def _added_trials(old: StudySpec, new: StudySpec) -> Iterator[str]:
    """A warning for a user's sampler, if it may no longer reach the state that it had."""
    was, now_is = _question(old), _question(new)
    keys = (was.keys() | now_is.keys()) - {"trials", "start", "sampler.startup_trials"}
    if is_plugin(new.sampler.name) and any(was.get(key) != now_is.get(key) for key in keys):
        yield (
            f"The sampler {new.sampler.name} gets the kept trials that it would not now propose as "
            "added trials. TPE learns from those, but CMA-ES and genetic samplers ignore them."
        )


def _spent_budget(searches: list[Snapshot]) -> Iterator[str]:
    """How to try more, in a search that has all of its trials and room for others."""
    tried = [(each.study.spec, [t.record.params for t in each.trials]) for each in searches]
    if counts := [len(points) for spec, points in tried if len(points) < spec.point_count]:
        has_starts = any(spec.untried_starts(points) for spec, points in tried)
        what = "the new starting points" if has_starts else "more"
        yield f"The budget is used up. To try {what}, raise trials above {max(counts)}."
