"""The methods' tuning budgets in words, for a search with variants and for its confirmation."""

from collections.abc import Iterator, Mapping

from arcl_tune.analysis.words import listed
from arcl_tune.config.confirmed import Tuning
from arcl_tune.text import counted


def sentences(tunings: Mapping[str, Tuning]) -> Iterator[str]:
    """Whether the methods were tuned alike, and which of them may be under-tuned."""
    whole = [name for name, each in tunings.items() if each.is_exhaustive]
    if len({each.tried for each in tunings.values()}) == 1:
        first = next(iter(tunings.values()))
        trials, seeds = counted(first.tried, "trial"), counted(first.seeds, "seed")
        yield f"Each method was tuned with {trials}, on the same {seeds}."
    else:
        counts = [f"{counted(each.tried, 'trial')} for {name}" for name, each in tunings.items()]
        yield f"The tuning budgets are unequal: {listed(counts, len(counts))}."
        if whole:
            yield f"The search tried every point in the space of {listed(whole, len(whole))}."
    if lost := [f"{name} has {text}" for name, t in tunings.items() if (text := setbacks(t))]:
        yield f"Among these trials, {listed(lost, len(lost), '; ')}."
    if ownerless := max(each.ownerless_trials for each in tunings.values()):
        yield (
            f"The budgets leave out {counted(ownerless, 'dropped trial')} of the search, for a "
            "variant that it no longer has or from before it had variants."
        )
    if any(map(_is_unfinished, tunings.values())):
        yield "The search was unfinished, so a method's best settings may not have been found."
    rising = [name for name, each in tunings.items() if name not in whole and _ends_rising(each)]
    if rising:
        yield f"The last trial was the best for {listed(rising)}, so more trials may find better."


def setbacks(tuning: Tuning) -> str:
    """The trials that could not win, such as '2 pruned, 1 dropped'."""
    others = sorted(outcome for outcome in tuning.trials if outcome != "finished")
    return ", ".join(f"{tuning.trials[outcome]} {outcome}" for outcome in others)


def without_a_winner(method: str, tuning: Tuning) -> str:
    if "infeasible" in tuning.trials:
        return f"{method} has no winner, because none of its finished trials meets the constraints."
    return f"{method} has no winner, because none of its trials has finished on every seed."


def _is_unfinished(tuning: Tuning) -> bool:
    unsettled = tuning.trials.keys() & {"unfinished", "failed"}
    return bool(unsettled) or len(tuning.best_so_far) < tuning.planned_trials


def _ends_rising(tuning: Tuning) -> bool:
    return len(set(tuning.best_so_far[-2:])) == 2
