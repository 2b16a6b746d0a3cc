"""The answer's sentences on a search's constraints."""

from collections.abc import Iterator, Mapping, Sequence

from arcl_tune.analysis.claims import Answer, BoundClaim, Confirmed
from arcl_tune.analysis.report.blocks import cell_text
from arcl_tune.analysis.words import listed, metric_name, with_values
from arcl_tune.config.spec import Bounds


def stated(constraints: Mapping[str, Bounds]) -> str:
    """As in 'class-IL clean FAA at least 40'."""
    return listed([f"{metric_name(metric)} {bounds}" for metric, bounds in constraints.items()])


def paragraphs(answer: Answer) -> Iterator[str]:
    """How many trials meet the constraints, or else which one comes nearest."""
    if not (answer.constraints and (answer.best or answer.infeasible)):
        return
    constraints, feasible = f"the constraints ({stated(answer.constraints)})", len(answer.ranking)
    if not answer.infeasible:
        yield f"Every finished trial meets {constraints}."
    elif answer.best:
        yield (
            f"{len(answer.infeasible)} of {feasible + len(answer.infeasible)} finished trials "
            f"{'is' if len(answer.infeasible) == 1 else 'are'} infeasible under {constraints}. "
            "An infeasible trial is shown and is used for the curves, but it cannot win."
        )
    else:
        near = "" if answer.variants else f" {nearest(answer)}"  # each variant names its own
        yield (
            f"No trial is feasible: none meets {constraints}, so there is no best trial.{near} "
            "To find a feasible trial, relax the constraints, change the space or raise "
            "'trials', and run the same command. The finished runs are kept."
        )


def nearest(answer: Answer) -> str:
    """The infeasible trial that misses the constraints by the fewest points."""
    trial = answer.infeasible[0]
    missed = " ".join(_margin(claim) for claim in trial.constraints if claim.margin < 0)
    return f"The nearest is trial {trial.trial}{with_values(trial.params)}. {missed}"


def close_calls(claims: Sequence[BoundClaim]) -> str:
    """A warning for each bound that a winner meets by less than seed noise."""
    close = [_margin(claim) for claim in claims if claim.is_close]
    return " ".join([*close, "On other seeds the trial may be infeasible."]) if close else ""


def doubts(found: Confirmed) -> Iterator[str]:
    """The bounds that a confirmed winner misses, and whether other code trained it there."""
    yield from (_margin(c, " on the test split") for c in found.constraints if c.margin < 0)
    if found.has_other_code:
        yield f"{found.study} was trained by other code than the search, and may be out of date."


def _margin(claim: BoundClaim, where: str = "") -> str:
    points = abs(claim.margin)
    gap = f"{points:.1f}" if points >= 0.1 else f"{points:.1g}"
    noise = ", which is less than seed noise" if claim.is_close else ""
    return (
        f"Its {metric_name(claim.metric)}{where} is {cell_text(claim.score, 1)}. That "
        f"{'misses' if claim.margin < 0 else 'meets'} the bound ({claim.bounds}) by {gap} points"
        f"{noise}."
    )
