"""Match a search's trials with the cells of its confirmations."""

from collections.abc import Iterator

from arcl_tune.analysis import ranking
from arcl_tune.analysis.claims import Change
from arcl_tune.config.spec import StudySpec
from arcl_tune.study.store.snapshot import Snapshot, Trial, variant_name, winner_name


def cell_of(confirmation: Snapshot, trial: Trial) -> Trial | None:
    """The cell that retrains this trial of the search, if the confirmation has one."""
    confirmed = confirmation.study.spec.confirmed
    names = [name for name, number in confirmed.items() if number == trial.record.number]
    names = names if confirmed else [variant_name(trial)]
    return next((cell for cell in confirmation.trials if cell.record.variant in names), None)


def search_changes(confirmation: Snapshot, search: Snapshot) -> Iterator[Change]:
    """The confirmation's winners that the search, as it stands now, would not choose."""
    parts = search.searches()
    for trial in _winners(confirmation.study.spec, search):
        number, variant = trial.record.number, trial.record.variant
        contenders = ranking.contenders(parts[variant]) if variant in parts else []
        front = ranking.pareto_front(contenders, search.study.spec.objectives)
        if any(each.record.number == number for each in front):
            continue
        best = contenders[0].record.number if contenders else None
        change = Change(variant=variant, trial=number, state="overtaken", best=best)
        if number in search.study.dropped:
            change.state = "dropped"
        elif trial.status != "finished":
            change.state = "unfinished"
        elif not trial.meets(search.study.spec.constraints):
            change.state = "infeasible"
        yield change


def _winners(confirming: StudySpec, search: Snapshot) -> list[Trial]:
    trials = [*search.trials, *search.dropped]
    if confirming.confirmed:
        return [trial for trial in trials if trial.record.number in confirming.confirmed.values()]
    return [trial for trial in trials if variant_name(trial) == winner_name(confirming)]
