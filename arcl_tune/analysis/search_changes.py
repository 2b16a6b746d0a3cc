"""How a search has moved on since a confirmation took its trials."""

from collections.abc import Iterator

from arcl_tune.analysis import ranking
from arcl_tune.analysis.choices import Choice, choices_of
from arcl_tune.analysis.claims import Change, ChangeState
from arcl_tune.study.store.snapshot import Snapshot


def search_changes(confirmation: Snapshot, search: Snapshot) -> Iterator[Change]:
    """The confirmation's winners and picks that the search, as it stands now, would not give."""
    parts, trials = search.searches(), {t.record.number: t for t in search.trials}
    for choice in choices_of(confirmation):
        trial = trials.get(choice.search_trial)
        part = parts.get(trial.record.variant if trial else choice.method)  # it may be renamed
        if (choice.rank == 1 or choice.is_picked) and (state := _state(choice, search, part)):
            best = next(iter(ranking.contenders(part)), None) if part else None
            yield Change(
                variant=choice.method,
                trial=choice.search_trial,
                state=state,
                best=best.record.number if best else None,
            )


def _state(choice: Choice, search: Snapshot, part: Snapshot | None) -> ChangeState | None:
    spec, number = search.study.spec, choice.search_trial
    trial = next((t for t in search.trials if t.record.number == number), None)
    if trial is None or part is None:
        return "dropped"
    if trial.status != "finished":
        return "unfinished"
    if choice.is_feasible and not trial.meets(spec.constraints):
        return "infeasible"
    front = ranking.pareto_front(ranking.contenders(part), spec.objectives)
    is_overtaken = choice.rank == 1 and all(each.record.number != number for each in front)
    return "overtaken" if is_overtaken else None
