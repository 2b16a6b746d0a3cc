"""The tuning budget of each variant of a search, and its best score as the trials went by."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from arcl_tune.analysis import ranking
from arcl_tune.config.confirmed import Tuning
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Snapshot, Trial


def tunings_of(snapshot: Snapshot) -> dict[str, Tuning]:
    """Each method's tuning, for a search with variants or its confirmation. Otherwise empty."""
    spec = snapshot.study.spec
    if spec.kind != "search":
        return {name: each.tuning for name, each in spec.confirmed.items() if each.tuning}
    ownerless = sum(
        _has_a_result(t) for t in snapshot.dropped if t.record.variant not in spec.variants
    )
    return {name: _tuning(part, ownerless) for name, part in snapshot.searches().items() if name}


def _tuning(search: Snapshot, ownerless: int) -> Tuning:
    spec, contenders = search.study.spec, ranking.contenders(search)
    covered, dropped = (list(filter(_has_a_result, t)) for t in (search.trials, search.dropped))
    feasible = {trial.record.number for trial in contenders}
    outcomes = Counter[str](
        "infeasible" if t.status == "finished" and t.record.number not in feasible else t.status
        for t in covered
    )
    trained = {
        trial.record.run_key(run.seed)
        for trial in (*covered, *dropped)
        for run in trial.runs
        if run.ran_to_its_end
    }
    # Not spec.point_count, which imports plug-ins.
    points = math.prod(dimension.size for dimension in spec.space.values())
    is_capped = search.study.trial_count < spec.trials
    return Tuning(
        objective=spec.objectives[0],
        preset=spec.preset,
        seeds=len(spec.seeds),
        planned_trials=search.study.trial_count,
        trials=outcomes + Counter(dropped=len(dropped)),
        runs=len(trained),
        ownerless_trials=ownerless,
        winner=contenders[0].record.number if contenders else None,
        is_exhaustive=search.is_complete and (is_capped or len(covered) >= points),
        best_so_far=list(_best_so_far(covered, feasible, spec.objectives[0])),
    )


def _has_a_result(trial: Trial) -> bool:
    return any(run.status != "unfinished" for run in trial.runs)


def _best_so_far(
    trials: Sequence[Trial], feasible: set[int], objective: str
) -> Iterator[float | None]:
    better, best = max if metric_of(objective).sign > 0 else min, None
    for trial in trials:
        if trial.record.number in feasible:
            score = trial.means[objective]
            best = score if best is None else better(best, score)
        yield best
