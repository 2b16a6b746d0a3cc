"""The answer in sentences, for the page and the terminal. It is written from the claims alone."""

import itertools
from collections.abc import Iterator
from typing import Any

from arcl_tune.analysis.claims import Answer, Change, Comparison, Conclusion, Limit, Reason
from arcl_tune.analysis.differences import described
from arcl_tune.analysis.report.blocks import cell_text
from arcl_tune.analysis.report.sections import choices, constraints, methods, variants, widening
from arcl_tune.analysis.words import SPLIT_NAMES, listed, metric_name, p_text, percent, with_values
from arcl_tune.config.keys import format_value
from arcl_tune.text import counted

_MOST_COMPARISONS = 8
_MOST_STRETCHES = 3
_LIMITS: dict[Limit, str] = {
    "buffer is a cost": "A larger buffer costs memory, so choose its size from the whole curve.",
    "two seeds": "Two seeds can agree by chance. A third would make these claims much safer.",
    "quick preset": "This is a small-scale check on digits. It says nothing about other data.",
    "different problems": (
        "The trials differ in data, norm or ε, so some may have an easier problem."
    ),
}
_UNDECIDED: dict[Reason, str] = {
    "confounded": "More trials are needed to separate the effect of {} from the other settings.",
    "too few trials": "Too few trials have finished to judge the effect of {}.",
    "pruned trials": "The effect of {} cannot be judged, because trials were pruned.",
    "poor fit": "The effect of {} cannot be judged from so poor a fit.",
    "trials differ": "Some trials are worse than the best, but no trend along {} is established.",
}
_CHANGES = {
    "overtaken": "is not the best",
    "infeasible": "does not meet the constraints",
    "dropped": "is dropped, since the search's file no longer covers it",
    "unfinished": "has not finished on every seed",
}
VERDICTS = {
    "better": "The first is better.",
    "worse": "The first is worse.",
    "no detectable difference": "This gap is within seed noise.",
}


def paragraphs(answer: Answer) -> list[str]:
    found = [*_state(answer), *constraints.paragraphs(answer)]
    if answer.variants:  # the page and the terminal have just shown their table
        found = [*variants.paragraphs(answer), *found]
    if answer.best and answer.kind == "train":
        found.append(
            f"The run's {metric_name(answer.objective)} on the {SPLIT_NAMES[answer.split]} split "
            f"is {cell_text(answer.best.score, 1)}."
        )
    elif answer.best or answer.infeasible or answer.methods:
        if answer.methods:
            found += methods.paragraphs(answer.methods)
        elif not answer.variants:
            found += _search(answer) if answer.kind == "search" else _sweep(answer)
        if len(answer.seeds) == 1:
            found.append(
                "One seed gives no estimate of the noise, so any of these differences may be "
                "chance. Run the study again with more --seeds."
            )
    found += [*map(_change, answer.search_changes), *widening.paragraphs(answer), _dropped(answer)]
    found += [answer.health.summary(), " ".join(_LIMITS[limit] for limit in answer.limits)]
    return list(filter(None, found))


def of_variant(answer: Answer) -> list[str]:
    """The paragraphs about one variant of a search, without those about the whole study."""
    found = [*_state(answer), *constraints.paragraphs(answer), *_search(answer)]
    return list(filter(None, found))


def _dropped(answer: Answer) -> str:
    if cells := answer.dropped_cells:
        return (
            f"The tables leave out {counted(len(cells), 'earlier cell')} of this confirmation: "
            f"{listed(cells, separator='; ')}. 'arcl-tune export' lists the runs as dropped."
        )
    if not (numbers := list(map(str, sorted(answer.dropped)))):
        return ""
    return (
        f"The study file no longer covers {counted(len(numbers), 'trial')} ({listed(numbers)}). "
        "Such dropped trials are in no ranking, fit or count, but 'arcl-tune export' lists them."
    )


def _change(change: Change) -> str:
    """Why a confirmed trial is not what its search would choose now."""
    whose = f" of {change.variant}" if change.variant else ""
    text = f"In the search as it stands now, trial {change.trial}{whose} {_CHANGES[change.state]}."
    if change.best is not None:
        text += f" The best trial{whose} is {change.best}. Run 'arcl-tune confirm' to test it."
    return text


def _state(answer: Answer) -> Iterator[str]:
    """Which trials the answer uses, if not all of them."""
    finished = answer.trials.get("finished", 0)
    if not finished:
        yield "No trial has finished on every seed, so there is nothing to conclude yet."
    elif answer.is_confirmation and not (answer.best or answer.methods):
        yield "The search's winner has not finished on every seed, so nothing is confirmed yet."
    elif finished < answer.planned_trials:
        state = "" if answer.is_complete else "The study is unfinished. "
        share = f"{finished} of {answer.planned_trials} trials"
        yield f"{state}This answer uses the {share} that finished on every seed."
    if pruned := answer.trials.get("pruned"):
        yield (
            f"{counted(pruned, 'trial')} fell behind on the first seeds, so pruning skipped the "
            "other seeds. Pruning hides each setting's poor values, and the curves understate "
            "every effect. To measure how much a setting matters, search without 'stopping'."
        )


def _search(answer: Answer) -> Iterator[str]:
    if answer.other_objectives and answer.pareto_front:
        yield (
            f"The search has {len(answer.conclusions)} objectives. Its Pareto front holds "
            f"{listed([f'trial {number}' for number in answer.pareto_front])}. "
            "A trial is on the front unless another is as good on all objectives, and better "
            "on one."
        )
    for found in answer.conclusions:
        if best := found.best:
            among = " of the feasible trials" if found.infeasible else ""
            text = f"Trial {best.trial} has the best {metric_name(found.objective)}{among}, "
            text += f"{cell_text(best.score, 1)}{with_values(best.params)}."
            yield from _with_confirmation(text, answer, found)
            if close := constraints.close_calls(best.constraints):
                yield f"Trial {best.trial} is only just feasible. {close}"
        elif found.infeasible and answer.other_objectives:
            yield f"The next findings are about {metric_name(found.objective)}."
        if len(answer.seeds) > 1:
            yield from _knobs(answer, found)
            yield _ties(answer, found)
    if answer.unsearched:
        yield (
            f"The trials also differ in {listed(answer.unsearched, most=20)}, because some "
            "defaults depend on a searched setting. The effect of the searched setting includes "
            "the effect of these defaults. To separate them, give the defaults fixed values."
        )
    if diverged := answer.trials.get("diverged"):
        values = _ranges(answer, answer.diverged_values)
        yield f"{counted(diverged, 'trial')} diverged{f', with {values}' if values else ''}."


def _with_confirmation(text: str, answer: Answer, found: Conclusion) -> Iterator[str]:
    """The text on the best score, followed by its confirmation or by why it needs one."""
    for each in found.confirmations:
        score = cell_text(each.score, 1)
        text += f" On fresh seeds and the test split it scores {score} (study {each.study})."
        if each.settings:
            text += f" These settings differ in that study: {described(each.settings)}."
        text = " ".join([text, *constraints.doubts(each)])
    if any(each.has_other_code for each in found.confirmations):
        yield f"{text} Run 'arcl-tune confirm' again before you quote a test score."
    elif found.confirmations:
        yield f"{text} Quote the test score rather than the validation score."
        yield from (_comparison(c) for each in found.confirmations if (c := each.against_baseline))
    elif (scores := len(found.ranking + found.infeasible) + answer.trials.get("pruned", 0)) == 1:
        yield f"{text} This score was measured on the validation split."
    else:
        chosen = "was chosen from" if found.infeasible else "is the best of"
        yield (
            f"{text} This score is optimistic, because it {chosen} {scores:,} validation "
            "scores. Run 'arcl-tune confirm' to retrain the trial on fresh seeds."
        )


def _knobs(answer: Answer, found: Conclusion) -> Iterator[str]:
    """The verdict on each searched setting, with the largest effects first."""
    claims = sorted(found.knobs.items(), key=lambda item: -(item[1].span or 0))
    yield from (_effect(found, key) for key, claim in claims if claim.verdict == "matters")
    for key, claim in claims:
        if claim.more_seeds:
            close = f"{key} may matter, but the test is not conclusive ({p_text(claim.p_value)})."
            yield f"{close} {_to_settle('effect', claim.more_seeds)}"
    if inert := [key for key, claim in claims if claim.verdict == "no detectable effect"]:
        among = " among the trials that finished" if "diverged" in answer.trials else ""
        yield (
            f"No effect of {listed(inert, most=12)} was detected{among}. "
            "An effect that is small compared with the seed noise may still exist."
        )
    if found.fits_poorly:
        yield (
            "One curve for each setting fits these trials poorly, which happens when settings "
            "interact. Trust the measured points rather than the curves."
        )
    for reason, sentence in _UNDECIDED.items():
        if keys := [key for key, claim in claims if claim.reason == reason]:
            yield sentence.format(listed(keys, most=12))


def _effect(found: Conclusion, key: str) -> str:
    claim = found.knobs[key]
    text = f"{key} matters ({p_text(claim.p_value)})."
    text += f" It changes the fitted score by {claim.span:.1f} points."
    if claim.best is not None:
        best = f"about {claim.best:z.3g}" if claim.is_continuous else format_value(claim.best)
        among = "Among the feasible values, the" if found.infeasible else "The"
        text += f" {among} fitted score is best when {key} is {best}."
    if claim.edge and key != "buffer.size":
        text += f" The best trial is at the {claim.edge} end of the range."
        text += " Values beyond that end were not tried."
    return text


def _ties(answer: Answer, found: Conclusion) -> str:
    """Which trials score within seed noise of the best."""
    if not (found.against_best and found.confidence):
        return ""
    tied = [each for each in found.against_best if each.verdict != "worse"]
    noun, total = "trial" if answer.kind == "search" else "cell", len(found.ranking)
    level = f"({percent(found.confidence)} intervals)"
    kind = "feasible" if found.infeasible else "finished"
    if not tied:
        return f"The best {noun} beats every other {kind} {noun} by more than seed noise {level}."
    within = f"{kind} {noun}s score within seed noise of the best {level}."
    text = f"Counting the best itself, {len(tied) + 1} of {total} {within}"
    knob_matters = any(claim.verdict == "matters" for claim in found.knobs.values())
    if len(tied) == len(found.against_best):
        text = f"All {total} {within} This does not prove that they are equal."
        if knob_matters:
            text += " A setting can still matter, because its test uses all trials at once."
    elif answer.kind == "search":
        text += f" These trials have {_ranges(answer, found.tied_values)}."
    else:
        text += f" The best is tied with {listed([each.name for each in tied], separator='; ')}."
    # Until a lone knob matters, its own verdict says how many seeds the question needs.
    if (knob_matters or len(found.knobs) != 1) and (close := [c for c in tied if c.more_seeds]):
        nearest = min(close, key=lambda each: each.more_seeds or 0)
        text += f" The nearest to a clear result is {nearest.name}, with a gap of {_gap(nearest)}."
        text += f" {_to_settle('gap', nearest.more_seeds)}"
    return text


def _ranges(answer: Answer, values: dict[str, list[Any]]) -> str:
    """Each setting's values as text, such as 'aflc.alpha from 0 to 2, or 7'."""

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
        return f"{key} {', or '.join(parts)}{' (every value tried)' if levels == tried else ''}"

    return listed([text(*item) for item in values.items()], most=12, separator="; ")


def _sweep(answer: Answer) -> Iterator[str]:
    assert answer.best
    name, best, score = metric_name(answer.objective), answer.best.name, answer.best.score
    if answer.is_confirmation:
        cells = [f"{cell_text(each.score, 1)} for {each.name}" for each in answer.ranking]
        yield (
            f"On fresh seeds and the test split, {name} is {listed(cells)}. "
            f"{choices.origin(answer.choices[0], answer.chosen_early)} "
            "Do not choose again by these test scores, because the result would be optimistic."
        )
        yield from choices.caveats(answer.choices)
    else:
        split = SPLIT_NAMES[answer.split]
        text = f"The best {name} on the {split} split is {cell_text(score, 1)}, for {best}."
        if len(answer.ranking) == 1:
            yield text
        elif answer.split == "val":
            yield from _with_confirmation(text, answer, answer)
        else:
            yield f"{text} This score is optimistic, because it is the best of several test scores."
        # With two cells, the comparison with the baseline already says whether they are tied.
        if len(answer.seeds) > 1 and len(answer.ranking) > 2:
            yield _ties(answer, answer)
    by_size = sorted(answer.against_baseline, key=lambda each: -abs(each.difference.mean))
    hidden = by_size[_MOST_COMPARISONS:]
    yield from map(_comparison, by_size[:_MOST_COMPARISONS] if hidden else answer.against_baseline)
    if hidden:
        yield f"These are the largest gaps. The report's tables list {len(hidden):,} more."


def _comparison(found: Comparison) -> str:
    if not found.settings:
        return f"{found.name}: both have the same settings, so they share their runs."
    text = f"{found.name}: the gap is {_gap(found)}."
    if found.difference.low is not None:
        text += f" {VERDICTS[found.verdict]}"
    if found.more_seeds:
        text += f" {_to_settle('gap', found.more_seeds)}"
    return f"{text} These settings differ: {described(found.settings)}."


def _gap(found: Comparison) -> str:
    """As in '+8.1 points (interval −8.2 to 24.5)'."""
    mean, _, ends = cell_text(found.difference, 1).partition(" (")
    return f"{mean} points (interval {ends}" if ends else f"{mean} points, untested on one seed"


def _to_settle(what: str, seeds: int | None) -> str:
    more = counted(seeds or 0, "more seed")
    return f"If the true {what} is as large as it looks, about {more} would show it."
