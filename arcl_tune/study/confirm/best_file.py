"""The text of best.yaml: the settings that a confirmation is about, as a study file."""

from collections.abc import Iterator

import yaml

from arcl_tune.config.confirmed import ConfirmedTrial
from arcl_tune.config.keys import Values
from arcl_tune.config.spec import StudySpec


def best_file(confirming: StudySpec, searched: int) -> str:
    """The leading trial, for `train` or `sweep`. With several methods, a sweep of them all.

    `searched` is the number of trials that the search has.
    """
    records = {name: r for name, r in confirming.confirmed.items() if r.number is not None}
    if next(iter(records.values())).variant is None:
        names = list(records)[:1]
    else:
        names = [name for name, record in records.items() if record.rank == 1 or record.is_picked]
    given = {name: _stated(confirming, name) for name in names}
    first, *others = given.values()
    shared = {key: v for key, v in first.items() if all((key, v) in o.items() for o in others)}
    content = {
        "preset": confirming.preset,
        "fixed": shared,
        "variants": {n: {k: v for k, v in given[n].items() if k not in shared} for n in names},
        "seeds": confirming.seeds,
        "split": "test",
    }
    lines = _heading(confirming, names, searched)
    heading = "".join(f"# {' '.join(line.split())}\n" for line in lines)
    return heading + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def _stated(confirming: StudySpec, name: str) -> Values:
    own = confirming.variants[name]
    read = confirming.resolve(own)
    return {key: value for key, value in (confirming.fixed | own).items() if key in read}


def _heading(confirming: StudySpec, names: list[str], searched: int) -> Iterator[str]:
    for name, record in confirming.confirmed.items():
        if name in names:
            start = f"{name}: trial" if record.variant else "Trial"
            yield f"{start} {record.number} of the search, {_origin(record)}."
        elif record.tuning and record.tuning.winner is None:
            yield f"{name} has no winner."
    if early := confirming.chosen_early:
        yield f"The search was unfinished: {early[0]} of its {early[1]} trials had run."
    else:
        yield f"The number of trials in the search was {searched}."
    if len(names) > 1:
        yield "Run it with 'arcl-tune sweep'. 'arcl-tune train' would ignore the variants."


def _origin(record: ConfirmedTrial) -> str:
    if record.rank == 1:
        return "chosen as the best on the validation split"
    if record.rank is None and not record.is_feasible:
        return "picked with --trial. It misses the search's constraints"
    return "picked with --trial"
