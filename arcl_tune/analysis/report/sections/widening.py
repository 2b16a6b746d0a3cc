"""The answer's advice on a best value at the end of its range."""

from collections.abc import Iterator

from arcl_tune.analysis.claims import Answer, UntriedEnd, WiderRange
from arcl_tune.analysis.report.blocks import Code
from arcl_tune.analysis.words import listed
from arcl_tune.config.keys import format_value


def paragraphs(answer: Answer) -> Iterator[str]:
    """What lies on an edge and how to search beyond it, and then the lines to type."""
    if untried := list(_untried(answer.untried_ends)):
        yield (
            f"Nothing was tried beyond the best trial's value, though the range has room for "
            f"{listed(untried, separator='; ')}. Raise 'trials' (or --trials) to search further."
        )
    if not (widening := answer.widening):
        return
    sentences = [text for item in widening.space.items() for text in _edge(answer, *item)]
    lines = "this line" if len(widening.space) == 1 else "these lines"
    trials = (
        f", raise 'trials' (or --trials) to {widening.trials}," if widening.raises_trials else ""
    )
    yield (
        f"{' '.join(sentences)} To search further, use {lines} under 'space' in the study "
        f"file{trials} and run the same command. The finished runs are kept."
    )
    yield Code("\n".join(f"  {wider.line}" for wider in widening.space.values()))


def _untried(ends: list[UntriedEnd]) -> Iterator[str]:
    variants: dict[str, list[str]] = {}
    for end in ends:
        side = "above" if end.edge == "upper" else "below"
        names = variants.setdefault(f"{end.key} {side} {format_value(end.value)}", [])
        names += [end.variant] if end.variant else []
    for part, names in variants.items():
        yield f"{part} ({listed(names)})" if names else part


def _edge(answer: Answer, key: str, wider: WiderRange) -> Iterator[str]:
    edge = f"the {wider.edges[0]} edge" if len(wider.edges) == 1 else "an edge"
    whose = f" for {listed(wider.variants)}" if wider.variants else ""
    yield f"The best {key}{whose} is on {edge} of its range."
    searches = [answer.variants[name] for name in wider.variants] or [answer]
    verdicts = {found.knobs[key].verdict for each in searches for found in each.conclusions}
    if verdicts == {"no detectable effect"}:
        yield "That may be chance, since no effect of it was detected."
    if not wider.is_checked:
        yield "Check that your plug-in allows the new values."
