"""Tables of the statistical tests behind the answer."""

from collections.abc import Iterator

from arcl_tune.analysis.claims import Answer, Conclusion
from arcl_tune.analysis.differences import described
from arcl_tune.analysis.report.blocks import Table, TableRows
from arcl_tune.analysis.words import metric_name, p_text, percent

_STANDINGS = {"worse": "behind", "no detectable difference": "tied", "better": "ahead"}


def blocks(answer: Answer) -> Iterator[Table]:
    for number, found in enumerate(answer.conclusions if len(answer.seeds) > 1 else (), start=1):
        suffix = f"_{number}" if number > 1 else ""
        yield from _knobs(found, suffix)
        yield from _against_best(found, suffix)


def _knobs(found: Conclusion, suffix: str) -> Iterator[Table]:
    if not found.knobs or not found.fitted_trials:
        return
    rows: TableRows = []
    for key, claim in found.knobs.items():
        p_value = p_text(claim.p_value).removeprefix("p ").removeprefix("= ")
        verdict = f"{claim.verdict} ({claim.reason})" if claim.reason else claim.verdict
        rows.append([key, claim.span, p_value, verdict, claim.more_seeds])
    caption = (
        f"The effect of each searched setting (knob) on {metric_name(found.objective)}. The span "
        "is the height of its fitted curve, in points. A setting matters if p is below "
        f"{found.knobs_error_rate:.3g}. For that, its curve must stand out from the noise and from "
        "the other settings, and the seeds must agree on it."
    )
    if found.fitted_trials < len(found.ranking) + len(found.infeasible):
        caption += f" The fit uses {found.fitted_trials} trials that are spread over the space."
    columns = ["knob", "fitted span", "p", "verdict", "more seeds to settle it"]
    yield Table(f"knobs{suffix}", caption, columns, rows)


def _against_best(found: Conclusion, suffix: str) -> Iterator[Table]:
    if not (found.against_best and found.best and found.confidence):
        return
    rows: TableRows = [
        [c.name, c.difference, _STANDINGS[c.verdict], c.more_seeds, described(c.settings)]
        for c in found.against_best
    ]
    caption = (
        f"Each trial's {metric_name(found.objective)} minus that of {found.best.name}, in points. "
        f"The two are tied if the {percent(found.confidence)} interval includes 0. The intervals "
        "are corrected for comparing all pairs, and are wider where the seeds disagree on the gap."
    )
    if found.resolution:
        caption += f" One scored image is worth {found.resolution:.2g} points."
    columns = ["trial", "gap", "standing", "more seeds to settle it", "settings that differ"]
    yield Table(f"against_best{suffix}", caption, columns, rows)
