"""How a trial stands against the constraints of a search."""

from collections.abc import Mapping

from arcl_tune.analysis.claims import BoundClaim
from arcl_tune.analysis.estimates import per_seed, spread_of, t_interval
from arcl_tune.analysis.scores import resolution_of
from arcl_tune.config.spec import Bounds
from arcl_tune.study.store.snapshot import Trial


def bound_claims(trial: Trial, constraints: Mapping[str, Bounds]) -> list[BoundClaim]:
    """The trial's margin on each constraint whose metric it has."""
    return [_claim(trial, *each) for each in constraints.items() if each[0] in trial.means]


def _claim(trial: Trial, metric: str, bounds: Bounds) -> BoundClaim:
    # A bound is absolute, so what a seed adds to every trial alike counts as noise here.
    mean = t_interval(per_seed(trial, metric), least_margin=resolution_of([trial], metric))
    margin = -bounds.excess(trial.means[metric])
    return BoundClaim(
        metric=metric,
        bounds=bounds,
        score=spread_of(trial, metric),
        margin=margin,
        is_close=abs(margin) < mean.margin,
    )
