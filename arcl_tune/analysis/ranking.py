"""Put trials in order. Only those that finished on every seed are ranked."""

from collections.abc import Sequence

from arcl_tune.config.spec import StudySpec
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Snapshot, Trial, winner_name


def _gains(trial: Trial, objectives: Sequence[str]) -> list[float]:
    return [metric_of(name).sign * trial.means[name] for name in objectives]


def ranked(trials: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    """Best first, by the first objective; later objectives and then trial order break ties."""
    finished = [trial for trial in trials if trial.status == "finished"]
    return sorted(finished, key=lambda trial: _gains(trial, objectives), reverse=True)


def contenders(snapshot: Snapshot) -> list[Trial]:
    """The trials that may win, best first: those that finished and meet the constraints."""
    spec = snapshot.study.spec
    return [t for t in ranked(snapshot.trials, spec.objectives) if t.meets(spec.constraints)]


def infeasible(snapshot: Snapshot) -> list[Trial]:
    """The finished trials that miss a constraint, the nearest to meeting them all first."""
    spec = snapshot.study.spec

    def shortfall(trial: Trial) -> float:
        return sum(max(0, b.excess(trial.means[metric])) for metric, b in spec.constraints.items())

    finished = ranked(snapshot.trials, spec.objectives)
    return sorted((trial for trial in finished if not trial.meets(spec.constraints)), key=shortfall)


def pareto_front(trials: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The trials that no other matches on every objective and beats on one."""
    front: list[tuple[Trial, list[float]]] = []
    for trial in ranked(trials, objectives):  # in this order, no trial beats an earlier one
        gains = _gains(trial, objectives)
        if not any(
            other != gains and all(a >= b for a, b in zip(other, gains, strict=True))
            for _, other in front
        ):
            front.append((trial, gains))
    return [trial for trial, _ in front]


def best_per_value(trials: Sequence[Trial], objectives: Sequence[str], key: str) -> list[Trial]:
    """The best trial at each value of a setting, by rising value."""
    best: dict[float, Trial] = {}
    for trial in ranked(trials, objectives):
        if key in trial.record.params:
            best.setdefault(trial.record.params[key], trial)
    return [best[value] for value in sorted(best)]


def in_file_order(snapshot: Snapshot) -> list[Trial]:
    """A search's trials as they were proposed, or a sweep's in the order of its file.

    A sweep's numbers can differ from that order, because its file may have grown in the middle.
    """
    spec = snapshot.study.spec
    if spec.kind == "search":
        return list(snapshot.trials)
    variants = list(spec.variants)

    def position(trial: Trial) -> list[int]:
        variant, params = trial.record.variant, trial.record.params
        along = (values.index(params[key]) for key, values in spec.grid.items() if key in params)
        return [variants.index(variant) if variant else 0, *along]

    return sorted(snapshot.trials, key=position)


def distinct(trials: Sequence[Trial]) -> list[Trial]:
    """The trials without repeats. Of cells that share their runs, the first is kept."""
    first: dict[str, Trial] = {}
    for trial in trials:
        first.setdefault(trial.record.fingerprint, trial)
    return list(first.values())


def confirms_variants(spec: StudySpec) -> bool:
    """Whether the study confirms a search with variants, and so has no single winner."""
    return any(each.variant for each in spec.confirmed.values())


def best_first(snapshot: Snapshot, metric: str) -> list[Trial]:
    """The distinct feasible trials that have the metric, led by the one that the report calls best.

    In a confirmation that is the search's winner, because test scores must not choose a trial.
    A confirmation of several methods has no such trial, so the list is empty.
    """
    spec, trials = snapshot.study.spec, [t for t in in_file_order(snapshot) if metric in t.means]
    if not spec.confirms:
        feasible = [trial for trial in trials if trial.meets(spec.constraints)]
        return ranked(distinct(feasible), [metric, *spec.objectives])
    if confirms_variants(spec):
        return []
    winner = [trial for trial in trials if trial.record.variant == winner_name(spec)]
    return distinct(winner + trials) if winner else []
