"""The answer, in sentences. Each is rendered from the claims, and from nothing else."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from arcl_tune.analysis.claims import (
    Answer,
    Comparison,
    Conclusion,
    Health,
    KnobClaim,
    Limit,
    Reason,
)
from arcl_tune.analysis.differences import described
from arcl_tune.analysis.report.blocks import PageSection
from arcl_tune.analysis.report.formats import cell_text
from arcl_tune.analysis.report.words import (
    SPLIT_NAMES,
    counted,
    listed,
    metric_name,
    p_text,
    percent,
)
from arcl_tune.config.keys import format_point, format_value

_MOST_COMPARISONS = 8
_MOST_STRETCHES = 3
_ONE_SEED = (
    "With one seed there is no estimate of noise, so no difference can be called real. "
    "Rerun the study with more --seeds."
)
_LIMITS: dict[Limit, str] = {
    "buffer is a cost": "A larger buffer is a cost, so read its curve, not only the winner's size.",
    "two seeds": "Two seeds can agree by chance; a third makes these claims much safer.",
    "rehearsal": "This is a rehearsal on digits, and says nothing about other data.",
    "different problems": (
        "The trials differ in data or ε, so a higher score may only mean an easier problem."
    ),
}
_UNDECIDED: dict[Reason, str] = {
    "confounded": "These trials cannot tell the effect of {} from other knobs'; add trials.",
    "too few trials": "There are too few finished trials to judge {}.",
    "pruned trials": "Without the pruned trials, nothing can be said of {}.",
    "poor fit": "Nothing can be said of {}.",
    "trials differ": "Some trials are behind the best, but no curve in {} is established.",
}


def section(answer: Answer) -> PageSection:
    return PageSection("The answer", paragraphs(answer))


def paragraphs(answer: Answer) -> list[str]:
    found = list(_state(answer))
    if answer.best and answer.kind == "train":
        found.append(
            f"One run, on the {SPLIT_NAMES[answer.split]} split: "
            f"{metric_name(answer.objective)} is {cell_text(answer.best.score, 1)}."
        )
    elif answer.best:
        found += _search(answer) if answer.kind == "search" else _sweep(answer)
        found += [_ONE_SEED] * (len(answer.seeds) == 1)
    found += [health_sentence(answer.health), " ".join(_LIMITS[limit] for limit in answer.limits)]
    return list(filter(None, found))


def health_sentence(health: Health) -> str:
    if not health.findings:
        return f"Health: no findings in {counted(health.runs, 'run')}." * bool(health.runs)
    kinds = [f"“{kind}” in {count:,}" for kind, count in health.findings.items()]
    text = f"Health: of {counted(health.runs, 'run')}, {listed(kinds, most=len(kinds))}."
    if health.of_the_best is not None:
        own = listed([f"“{kind}”" for kind in health.of_the_best]) or "no finding"
        text += f" The leading trial has {own}."
    return text


def _state(answer: Answer) -> Iterator[str]:
    finished = answer.trials.get("finished", 0)
    if not finished:
        yield "No trial has finished on every seed, so there is nothing to conclude yet."
    elif not answer.best:
        yield "The search's winner has not finished on every seed, so nothing is confirmed yet."
    elif finished < answer.planned_trials:
        state = "" if answer.is_complete else "The study is unfinished. "
        yield (
            f"{state}What follows rests on the {finished} of {answer.planned_trials} trials "
            "that finished on every seed."
        )
    if pruned := answer.trials.get("pruned"):
        yield (
            f"{counted(pruned, 'trial')} fell behind on the first seeds and got no more. "
            "That hides the poor side of each knob, so the curves understate every effect. For "
            "sensitivity, search without stopping."
        )


def _search(answer: Answer) -> Iterator[str]:
    if answer.other_objectives:
        yield (
            f"The search has {len(answer.conclusions)} objectives. Its Pareto front, of trials "
            "that no other beats on all of them, holds "
            f"{listed([f'trial {number}' for number in answer.pareto_front])}."
        )
    for found in answer.conclusions:
        assert found.best
        yield (
            f"The best {metric_name(found.objective)} is {cell_text(found.best.score, 1)}, with "
            f"{format_point(found.best.params)} (trial {found.best.trial}). "
            + _confirmation(answer, found)
        )
        if len(answer.seeds) > 1:
            yield " ".join(_knobs(answer, found))
            yield _ties(answer, found)
    if answer.unsearched:
        yield (
            f"The trials also differ in {listed(answer.unsearched, most=20)}, whose defaults "
            "follow a searched setting. That setting's effect includes theirs, unless you fix them."
        )
    if diverged := answer.trials.get("diverged"):
        values = _ranges(answer, answer.diverged_values)
        yield f"{counted(diverged, 'trial')} diverged, with {values}."


def _confirmation(answer: Answer, found: Conclusion) -> str:
    sentences = []
    for each in found.confirmations:
        changed = f" It differs from the search in {described(each.settings)}."
        sentences.append(
            f"On fresh seeds and the test split it scores {cell_text(each.score, 1)} "
            f"({each.study})." + changed * bool(each.settings)
        )
        if each.against_baseline:
            sentences.append(_comparison(each.against_baseline))
    if sentences:
        return " ".join([*sentences, "Quote the confirmed score, and not this study's own."])
    if (scores := len(found.ranking) + answer.trials.get("pruned", 0)) == 1:
        return "That is a validation score."
    return (
        f"As the best of {scores:,} validation scores it is optimistic, "
        "until 'arcl-tune confirm' has retrained it on fresh seeds."
    )


def _knobs(answer: Answer, found: Conclusion) -> Iterator[str]:
    claims = sorted(found.knobs.items(), key=lambda item: -(item[1].span or 0))
    yield from (_effect(key, claim) for key, claim in claims if claim.verdict == "matters")
    for key, claim in claims:
        if claim.more_seeds:
            yield (
                f"{key} is a close call ({p_text(claim.p_value)}): if its effect is as fitted, "
                f"about {_more(claim.more_seeds)} would settle it."
            )
    if inert := [key for key, claim in claims if claim.verdict == "no detectable effect"]:
        among = " among the trials that finished" * ("diverged" in answer.trials)
        yield (
            f"No detectable effect{among}: {listed(inert, most=12)}. "
            "An effect that is small against the noise would go unseen."
        )
    if found.fits_poorly:
        yield (
            "Separate curves, one for each knob, fit these trials poorly, as where knobs "
            "interact. So trust the measured points."
        )
    for reason, sentence in _UNDECIDED.items():
        if keys := [key for key, claim in claims if claim.reason == reason]:
            yield sentence.format(listed(keys, most=12))


def _effect(key: str, claim: KnobClaim) -> str:
    text = (
        f"{key} matters ({p_text(claim.p_value)}): its fitted effect spans {claim.span:.1f} points"
    )
    if claim.best is not None:
        place = (
            f"near {claim.best:z.3g}" if claim.is_continuous else f"at {format_value(claim.best)}"
        )
        text += f", and is best {place}"
    if claim.edge and key != "buffer.size":
        text += (
            f". The best trial is at the {claim.edge} end of its range, and beyond it is unknown"
        )
    return f"{text}."


def _ties(answer: Answer, found: Conclusion) -> str:
    if not found.against_best:
        return ""
    tied = [each for each in found.against_best if each.verdict != "worse"]
    noun = "trial" if answer.kind == "search" else "cell"
    assert found.confidence
    test = f"By the {percent(found.confidence)} interval of each {noun}'s gap to the best,"
    if not tied:
        return f"{test} every other finished {noun} is behind."
    if len(tied) == len(found.against_best):
        text = f"{test} none can be told from it. That does not show them to be equal."
        if any(claim.verdict == "matters" for claim in found.knobs.values()):
            text += " A knob's test uses all trials at once, so it sees more than any one pair."
    elif answer.kind == "search":
        text = (
            f"{test} {counted(len(tied), 'trial')} cannot be told from it. Together with the "
            f"best, they have {_ranges(answer, found.tied_values)}."
        )
    else:
        text = f"{test} these cannot be told from it: {_names(tied)}."
    # Until a lone knob matters, its own verdict says how many seeds the question needs.
    is_said = len(found.knobs) == 1 and all(c.verdict != "matters" for c in found.knobs.values())
    if not is_said and (close := [each for each in tied if each.more_seeds]):
        nearest = min(close, key=lambda each: each.more_seeds or 0)
        text += (
            f" The closest call is {nearest.name}, at {cell_text(nearest.difference, 1)}: if that "
            f"gap holds, about {_more(nearest.more_seeds)} would settle it."
        )
    return text


def _ranges(answer: Answer, values: dict[str, list[Any]]) -> str:
    def text(key: str, levels: list[Any]) -> str:
        tried = answer.tried_values[key]
        if type(levels[0]) not in (int, float):
            return f"{key} {' or '.join(map(format_value, levels))}"
        stretches = [levels]
        if len(answer.tried_values) == 1:  # a trial in between is no part of the range
            grouped = itertools.groupby(tried, set(levels).__contains__)
            stretches = [list(stretch) for is_taken, stretch in grouped if is_taken]
        parts = [
            f"from {s[0]:g} to {s[-1]:g}" if len(s) > 2 else " or ".join(f"{v:g}" for v in s)
            for s in stretches
        ]
        if len(parts) > _MOST_STRETCHES:
            parts = [f"at some values from {levels[0]:g} to {levels[-1]:g}"]
        return f"{key} {' or '.join(parts)}" + " (all that was tried)" * (levels == tried)

    return listed([text(*item) for item in values.items()], most=12, separator="; ")


def _sweep(answer: Answer) -> Iterator[str]:
    assert answer.best
    name = metric_name(answer.objective)
    if answer.is_confirmation:
        cells = [f"{each.name} {cell_text(each.score, 1)}" for each in answer.ranking]
        yield (
            f"On fresh seeds and the test split, {name} is: {listed(cells, separator='; ')}. "
            f"{_choice(answer, answer.best.name)} "
            "Choosing again by these scores would make them optimistic."
        )
    else:
        caveat = "As the best of several test scores it is optimistic."
        if answer.split == "val":
            caveat = _confirmation(answer, answer)
        yield (
            f"The best {name} on the {SPLIT_NAMES[answer.split]} split is "
            f"{cell_text(answer.best.score, 1)}, for {answer.best.name}."
            + f" {caveat}"
            * (len(answer.ranking) > 1)
        )
    # Of two cells, the comparison with the baseline says it all.
    if len(answer.seeds) > 1 and len(answer.ranking) > 2 and not answer.is_confirmation:
        yield _ties(answer, answer)
    by_size = sorted(answer.against_baseline, key=lambda each: -abs(each.difference.mean))
    hidden = by_size[_MOST_COMPARISONS:]
    shown = by_size[:_MOST_COMPARISONS] if hidden else answer.against_baseline
    yield from map(_comparison, shown)
    if hidden:
        yield f"Those are the largest differences. The report's tables have {len(hidden):,} more."


def _choice(answer: Answer, winner: str) -> str:
    if answer.chosen_early is None:
        return f"The winner, {winner}, was chosen beforehand."
    finished, planned = answer.chosen_early
    return (
        f"The winner, {winner}, was chosen from an unfinished search, after {finished} of its "
        f"{planned} trials."
    )


def _comparison(found: Comparison) -> str:
    if not found.settings:
        return f"{found.name}: they have the same settings, and so the same runs."
    verdict = found.verdict if found.difference.low is not None else "untested"
    text = f"{found.name}: {verdict}, at {cell_text(found.difference, 1)}."
    if found.more_seeds:
        text += f" If that gap holds, about {_more(found.more_seeds)} would settle it."
    return f"{text} They differ in {described(found.settings)}."


def _names(comparisons: Sequence[Comparison]) -> str:
    return listed([each.name for each in comparisons], separator="; ")


def _more(seeds: int | None) -> str:
    return counted(seeds or 0, "more seed")
