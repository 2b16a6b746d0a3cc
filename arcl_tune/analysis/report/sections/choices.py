"""How a confirmation's trials were chosen, in sentences. It is written from the claims alone."""

from collections.abc import Iterator, Sequence

from arcl_tune.analysis.choices import Choice
from arcl_tune.analysis.words import listed, metric_name


def origin(leader: Choice, chosen_early: tuple[int, int] | None) -> str:
    """The sentence that says how the leading trial of a confirmation was chosen."""
    when = "beforehand, on the validation split"
    if chosen_early:
        when = f"from an unfinished search, after {chosen_early[0]} of its {chosen_early[1]} trials"
    if leader.rank == 1:
        return f"The winner, {leader.name}, was chosen {when}."
    early = f" {when}" if chosen_early else ""
    return f"The leading trial, {leader.name}, was picked with --trial{early}."


def caveats(choices: Sequence[Choice]) -> Iterator[str]:
    """Picks that did not win, constraints that were missed, and trials chosen under other code."""
    for each in choices:
        if not each.is_feasible:
            yield f"{_named(each)} misses the search's constraints on the validation split."
        elif each.is_picked and each.rank and each.rank > 1:
            among = f"the trials of {each.method}" if each.method else "the search's trials"
            yield (
                f"{_named(each)} is a pick, and not the winner. It ranked number {each.rank} "
                f"among {among}, on the validation split."
            )
        for missed in each.missed_constraints:
            yield (
                f"{_named(each)} misses a constraint on the test split. Its "
                f"{metric_name(missed.metric)} is {missed.mean:.2f}, and the search asked for "
                f"{missed.required}."
            )
    if stale := [_named(each) for each in choices if each.changed_code]:
        yield (
            f"The code has changed since the search trained {listed(stale)}. The chosen settings "
            "may not be the best for the new code."
        )


def _named(choice: Choice) -> str:
    if choice.method in (None, choice.name):
        return choice.name
    return f"{choice.method} (trial {choice.search_trial})"
