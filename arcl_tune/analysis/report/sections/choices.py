"""How a confirmation's trials were chosen, in sentences. It is written from the claims alone."""

from collections.abc import Iterator, Sequence

from arcl_tune.analysis.choices import Choice
from arcl_tune.analysis.words import listed, metric_name
from arcl_tune.config.keys import format_point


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
            yield f"{each.label} misses the search's constraints on the validation split."
        elif each.is_picked and each.rank and each.rank > 1:
            among = f"the trials of {each.method}" if each.method else "the search's trials"
            yield (
                f"{each.label} is a pick, and not the winner. It ranked number {each.rank} "
                f"among {among}, on the validation split."
            )
        for missed in each.missed_constraints:
            yield (
                f"{each.label} misses a constraint on the test split. Its "
                f"{metric_name(missed.metric)} is {missed.mean:.2f}, and the search asked for "
                f"{missed.required}."
            )
    if stale := [each.label for each in choices if each.changed_code]:
        yield (
            f"The code has changed since the search trained {listed(stale)}. The chosen settings "
            "may not be the best for the new code."
        )
    yield from other_settings(choices)


def other_settings(choices: Sequence[Choice]) -> Iterator[str]:
    """The values under which the trials were tuned, where --set has replaced them."""
    groups: dict[str, list[str]] = {}
    for each in (each for each in choices if each.changed_settings):
        then, now = ({k: pair[i] for k, pair in each.changed_settings.items()} for i in (0, 1))
        text = f"tuned with {format_point(then)}, but retrained with {format_point(now)}"
        groups.setdefault(text, []).append(each.label)
    for text, names in groups.items():
        whose = "" if len(names) == len(choices) else f" of {listed(names, len(names))}"
        yield f"The settings{whose} were {text}."


def notes(choice: Choice | None) -> list[str]:
    """What a table says beside a cell's scores."""
    if choice is None:
        return []
    found = {
        "infeasible": not choice.is_feasible,
        "picked": choice.is_picked and choice.rank != 1,
        "misses a constraint on the test split": choice.missed_constraints,
    }
    return [note for note, holds in found.items() if holds]
