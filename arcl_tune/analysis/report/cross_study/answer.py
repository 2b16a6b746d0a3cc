"""The answer of a report on several studies, in sentences. It is written from the claims alone."""

from collections import Counter
from collections.abc import Iterator

from arcl_tune.analysis.cross_study.claims import (
    CrossStudyAnswer,
    GapClaim,
    ProtocolClaim,
    StudyClaim,
)
from arcl_tune.analysis.differences import described
from arcl_tune.analysis.report.blocks import cell_text
from arcl_tune.analysis.report.sections import choices
from arcl_tune.analysis.report.sections.answer import VERDICTS
from arcl_tune.analysis.words import SPLIT_NAMES, listed, metric_name
from arcl_tune.text import counted

_MOST_COMPARISONS = 6
_MOST_PROTOCOLS = 6
_MOST_SETTINGS = 12
_VERDICTS: dict[str, str] = {
    **VERDICTS,
    "untested": "One seed gives no estimate of the noise, so this gap may be chance.",
}
_PARTS = {
    "split": "split",
    "data_digest": "images",
    "tasks": "tasks",
    "class_order": "class order",
    "norm": "norm",
    "eps": "ε",
    "eval_step_size": "attack's step size",
}


def paragraphs(answer: CrossStudyAnswer) -> list[str]:
    parts = (_state, _protocols, _comparisons, _caveats, _health)
    return [text for part in parts for text in part(answer)]


def how_tested(gap: GapClaim) -> str:
    """The test that decided a comparison, such as 'paired on 3 seeds'."""
    if gap.test == "paired":
        return f"paired on {len(gap.paired_seeds)} seeds"
    return "unpaired (Welch)" if gap.test == "unpaired" else "none (one seed)"


def without_a_row(study: StudyClaim) -> Iterator[str]:
    for variant, reason in study.without_winner:
        whose = f"The variant {variant} of {study.name}" if variant else f"The study {study.name}"
        yield f"{whose} has {reason}, so it has no row."


def _state(answer: CrossStudyAnswer) -> Iterator[str]:
    for study in answer.studies:
        sentences, name = [], f"The study {study.name}"
        if not study.is_complete:
            share = f"{study.finished_trials} of {counted(study.planned_trials, 'trial')}"
            sentences.append(f"{name} is unfinished, with {share} finished on every seed.")
        if early := study.chosen_early:
            when = f"after {early[0]} of its {early[1]} trials"
            sentences.append(f"{name} confirms a choice from an unfinished search, {when}.")
        sentences += without_a_row(study)
        chosen = [row.choice for row in answer.rows if row.study == study.name and row.choice]
        if caveats := list(choices.caveats(chosen)):
            sentences += [f"{name} is a confirmation.", *caveats]
        if sentences:
            yield " ".join(sentences)


def _protocols(answer: CrossStudyAnswer) -> Iterator[str]:
    if len(answer.protocols) == 1:
        split = SPLIT_NAMES[answer.protocols[0].protocol.split]
        yield f"All rows are scored on the same {split} images and tasks, under the same attack."
    elif answer.protocols:
        first, *others = answer.protocols
        sentences = [
            f"The rows follow {len(answer.protocols)} protocols, whose scores measure different "
            "things. No difference is claimed between rows of different protocols.",
            f"Protocol 1 has rows of {listed(first.studies)}.",
            *(_beside(first, other) for other in others[:_MOST_PROTOCOLS]),
        ]
        if others[_MOST_PROTOCOLS:]:
            sentences.append("The table of protocols lists the others.")
        yield " ".join(sentences)


def _beside(first: ProtocolClaim, other: ProtocolClaim) -> str:
    ours, theirs = vars(first.protocol), vars(other.protocol)
    parts = [word for part, word in _PARTS.items() if ours[part] != theirs[part]]
    return (
        f"Protocol {other.number}, with rows of {listed(other.studies)}, differs from it in the "
        f"{listed(parts)}."
    )


def _comparisons(answer: CrossStudyAnswer) -> Iterator[str]:
    gaps = answer.comparisons
    if not gaps:
        yield (
            "Nothing is compared. A comparison needs finished rows of two studies that follow "
            "one protocol and share no run."
        )
    elif len(gaps) > _MOST_COMPARISONS:
        counts = Counter(gap.verdict for gap in gaps)
        untested = f", and {counts['untested']:,} had only one seed" if counts["untested"] else ""
        real = counts["better"] + counts["worse"]
        yield (
            f"Of the {len(gaps):,} comparisons, {real or 'none'} found a gap beyond seed noise"
            f"{untested}. The clearest gaps follow, and the tables list all."
        )
        gaps = sorted(gaps, key=_clearness, reverse=True)
    yield from map(_comparison, gaps[:_MOST_COMPARISONS])


def _clearness(gap: GapClaim) -> tuple[bool, bool, float]:
    return gap.difference.excludes_zero, gap.verdict != "untested", abs(gap.difference.mean)


def _comparison(gap: GapClaim) -> str:
    test = "" if gap.test == "one seed" else f", {how_tested(gap)}"
    shown = dict(list(gap.settings.items())[:_MOST_SETTINGS])
    settings = f"These settings differ: {described(shown)}." if shown else "No setting differs."
    if more := len(gap.settings) - len(shown):
        settings += f" The table of settings lists {more} more."
    return (
        f"For {gap.name}, the gap in {metric_name(gap.objective)} is "
        f"{cell_text(gap.difference, 1)} points{test}. {_VERDICTS[gap.verdict]} {settings}"
    )


def _caveats(answer: CrossStudyAnswer) -> Iterator[str]:
    if any(gap.test == "unpaired" for gap in answer.comparisons):
        yield (
            "Rows with fewer than two seeds in common cannot be paired, so they get Welch's "
            "unpaired test. Run the studies with the same --seeds to detect smaller gaps."
        )
    if searches := list(dict.fromkeys(row.study for row in answer.rows if row.is_optimistic)):
        yield (
            f"The scores of {listed(searches)} are optimistic, because a search's winner is the "
            "best of several validation scores. Run 'arcl-tune confirm' to retrain it on fresh "
            "seeds, and report on the confirmation."
        )
    if shared := sum(row.shares_runs_with is not None for row in answer.rows):
        yield (
            f"The runs of {counted(shared, 'row')} are also in an earlier row. Such runs count "
            "once, and rows that share a run are not compared with each other."
        )
    if unknown := [study.name for study in answer.studies if not study.records_code]:
        yield (
            f"Runs of {listed(unknown)} do not record their code, so a comparison cannot list a "
            "change in it. Provenance has each study's commit."
        )


def _health(answer: CrossStudyAnswer) -> Iterator[str]:
    for study in answer.studies:
        if study.health.findings:
            yield study.health.summary().replace("Health:", f"Health of {study.name}:", 1)
    if sound := [s.name for s in answer.studies if s.health.runs and not s.health.findings]:
        yield f"Health: the checks found no problem in {listed(sound)}."
