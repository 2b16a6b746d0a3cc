"""The test behind each claim of the answer."""

from collections.abc import Iterator

from arcl_tune.analysis.claims import Answer, Conclusion
from arcl_tune.analysis.differences import described
from arcl_tune.analysis.report.blocks import PageSection, Table, TableValue
from arcl_tune.analysis.report.words import metric_name, p_text, percent

_STANDINGS = {"worse": "behind", "no detectable difference": "tied", "better": "ahead"}


def section(answer: Answer) -> PageSection:
    blocks: list[Table] = []
    for number, found in enumerate(answer.conclusions if len(answer.seeds) > 1 else (), start=1):
        suffix = f"_{number}" * (number > 1)
        blocks += [*_knobs(found, suffix), *_against_best(found, suffix)]
    return PageSection("The tests behind the answer", blocks)


def _knobs(found: Conclusion, suffix: str) -> Iterator[Table]:
    if not found.knobs or not found.fitted_trials:
        return
    rows: list[list[TableValue]] = [
        [
            key,
            claim.span,
            p_text(claim.p_value).removeprefix("p ").removeprefix("= "),
            claim.verdict + f" ({claim.reason})" * bool(claim.reason),
            claim.more_seeds,
        ]
        for key, claim in found.knobs.items()
    ]
    caption = (
        f"Each knob's effect on {metric_name(found.objective)}. A knob matters if p is below "
        f"{found.knobs_error_rate:.3g}. That takes a curve which stands out from the noise and on "
        "which the seeds agree, and it allows for the other knobs."
    )
    if found.fitted_trials < len(found.ranking):
        caption += f" The fit rests on {found.fitted_trials} trials, spread over the space."
    columns = ["knob", "fitted span", "p", "verdict", "more seeds to settle it"]
    yield Table(f"knobs{suffix}", caption, columns, rows, digits=1)


def _against_best(found: Conclusion, suffix: str) -> Iterator[Table]:
    if not (found.against_best and found.best and found.confidence):
        return
    rows: list[list[TableValue]] = [
        [
            each.name,
            each.difference,
            _STANDINGS[each.verdict],
            each.more_seeds,
            described(each.settings),
        ]
        for each in found.against_best
    ]
    caption = (
        f"Against {found.best.name}, in points of {metric_name(found.objective)}. "
        f"A row differs if its {percent(found.confidence)} interval excludes 0. The interval "
        "allows for all the pairs, and is wider where the seeds disagree on the gap."
    )
    if found.resolution:
        caption += f" One scored image is worth {found.resolution:.2g} points."
    columns = [
        "trial",
        "gap",
        "standing",
        "more seeds to settle it",
        "settings that differ",
    ]
    yield Table(f"against_best{suffix}", caption, columns, rows, digits=1)
