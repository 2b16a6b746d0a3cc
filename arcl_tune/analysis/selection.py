"""Choose the trials that a confirmation retrains, by their validation scores alone."""

from collections.abc import Collection, Sequence

from arcl_tune.analysis import ranking
from arcl_tune.analysis.choices import leading_cells, retrained
from arcl_tune.analysis.tuning import tunings_of
from arcl_tune.config.confirmed import ConfirmedTrial
from arcl_tune.config.spec import StudySpec
from arcl_tune.errors import InputError
from arcl_tune.study.store.snapshot import Snapshot, Trial, variant_name

DEFAULT_TOP = 3  # without variants; with them, it is each variant's winner


def best_trials(snapshot: Snapshot, top: int | None) -> list[int]:
    """Each variant's best feasible trials. With several objectives, those of the Pareto front."""
    spec, numbers = snapshot.study.spec, list[int]()
    for variant, search in snapshot.searches().items():
        best = ranking.contenders(search)
        if len(spec.objectives) > 1:
            best = ranking.pareto_front(best, spec.objectives)
        numbers += [trial.record.number for trial in best[: top or (1 if variant else DEFAULT_TOP)]]
    if numbers:
        return numbers
    if not any(trial.status == "finished" for trial in snapshot.trials):
        raise InputError(f"no trial of {spec.name} has finished on every seed yet")
    asked = ", ".join(f"{metric} {bounds}" for metric, bounds in spec.constraints.items())
    raise InputError(
        f"no trial of {spec.name} is feasible ({asked}), so it has no winner; relax the "
        "constraints or add trials and run the search again, or pick a trial with --trial"
    )


def leading_trials(snapshot: Snapshot, top: int) -> list[Trial]:
    """The `top` best feasible trials of a study, or of each variant of a search.

    A confirmation's come in its search's order, since test scores must choose nothing.
    """
    spec = snapshot.study.spec
    if spec.confirms:
        return leading_cells(snapshot, top)
    best = [t for search in snapshot.searches().values() for t in ranking.contenders(search)[:top]]
    if not best and ranking.infeasible(snapshot):
        raise InputError(f"{spec.name} has no best trial, because none meets its constraints")
    return [snapshot.trial(trial.record.number) for trial in best]


def picked_trials(snapshot: Snapshot, numbers: Sequence[int]) -> list[int]:
    """The user's picks, checked. Any covered trial that has finished on every seed will do."""
    for number in numbers:
        if (status := snapshot.trial(number).status) != "finished":
            raise InputError(
                f"--trial: trial {number} of {snapshot.study.spec.name} has not finished on every "
                f"seed (its status is {status})"
            )
    return list(dict.fromkeys(numbers))


def records_of(
    snapshot: Snapshot, numbers: Sequence[int], are_picked: bool, earlier: StudySpec | None
) -> dict[str, ConfirmedTrial]:
    """What a confirmation of these trials stores, by the names of its variants.

    The trials of the earlier confirmation follow, as long as the search covers them. A variant's
    former winner does not, because the new winner takes its place.
    """
    spec, covered = snapshot.study.spec, {trial.record.number for trial in snapshot.trials}
    ranks = {
        trial.record.number: rank
        for search in snapshot.searches().values()
        for rank, trial in enumerate(ranking.contenders(search), start=1)
    }
    picks = dict.fromkeys(numbers, are_picked)
    for name, each in retrained(earlier).items() if earlier else ():
        if each.number is not None and each.number in covered:
            was_a_winner_only = name == each.variant and not each.is_picked
            if not was_a_winner_only or ranks.get(each.number) == 1:
                picks[each.number] = each.is_picked or picks.get(each.number, False)
    tunings, records = tunings_of(snapshot), {}
    for number, is_picked in picks.items():
        trial = snapshot.trial(number)
        variant = trial.record.variant if tunings else None
        name = variant if variant and ranks.get(number) == 1 else _free_name(trial, tunings)
        searched = spec.searched_by[variant] if variant else trial.record.params
        records[name] = ConfirmedTrial(
            number=number,
            variant=variant,
            params={key: value for key, value in trial.record.params.items() if key in searched},
            rank=ranks.get(number),
            is_picked=is_picked,
            is_feasible=trial.status != "finished" or trial.meets(spec.constraints),
            constraints={m: b.model_dump(exclude_none=True) for m, b in spec.constraints.items()},
            tuning=tunings.get(name),
        )
    by_variant: dict[str, ConfirmedTrial] = {}
    for variant, tuning in tunings.items():
        absent = ConfirmedTrial(number=None, variant=variant, tuning=tuning)
        by_variant[variant] = records.get(variant, absent)
        by_variant |= {name: each for name, each in records.items() if each.variant == variant}
    return by_variant or records


def _free_name(trial: Trial, variants: Collection[str]) -> str:
    """The trial's usual name, with a mark if one of the search's variants has that name."""
    name = variant_name(trial)
    while name in variants:
        name += "'"
    return name
