"""Accuracy against ε: each trial's scores from `evaluate`, over its seeds."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from arcl_tune.analysis import ranking
from arcl_tune.analysis.estimates import Spread, spread
from arcl_tune.analysis.robustness import Faa, Series, attacks_of, series_of
from arcl_tune.analysis.words import cell_name
from arcl_tune.config.section import NormName
from arcl_tune.metrics import ATTACKS, SCENARIOS
from arcl_tune.study.store.attack_records import Attack
from arcl_tune.study.store.records import RunRecord
from arcl_tune.study.store.snapshot import Snapshot, Trial


class Point(BaseModel):
    """A trial's FAA at one ε, by scenario. At 0 it is the clean FAA."""

    eps: float
    faa: dict[str, Spread]


class RobustnessCurve(BaseModel):
    """A trial's FAA against ε, under one attack and norm, and on one set of images."""

    trial: int
    name: str
    norm: NormName
    attack: str
    steps: int | None
    images: int
    points: list[Point]

    @property
    def series(self) -> Series:
        return Series(self.norm, self.attack, self.steps, self.images)


def robustness_curves(snapshot: Snapshot) -> list[RobustnessCurve]:
    """The curves of each series that has another threat or other steps than a run's usual ones.

    A search's trials come best first, and a sweep's in the order of its file.
    """
    spec, trials = snapshot.study.spec, ranking.in_file_order(snapshot)
    if spec.kind == "search":
        trials = ranking.contenders(snapshot) + ranking.infeasible(snapshot)
    unusual = {
        series_of(done.attack, done)
        for run in (run for trial in trials for run in trial.runs)
        for key, done in run.every_attack.items()
        if done.attack and key not in ATTACKS
    }
    return [
        RobustnessCurve(
            trial=trial.record.number,
            name=cell_name(spec, trial),
            points=points,
            **series._asdict(),
        )
        for series in sorted(unusual)
        for trial in trials
        if (points := _points(trial, series))
    ]


def _points(trial: Trial, series: Series) -> list[Point]:
    """The radii at which every seed has a score, if every seed was attacked at one of them."""
    by_seed = [_by_eps(run, series) for run in trial.runs]
    attacked, known = zip(*by_seed, strict=True)
    if not _common(attacked):
        return []
    return [
        Point(eps=eps, faa={s: spread(run[eps][s] for run in known) for s in SCENARIOS})
        for eps in _common(known)
    ]


def _by_eps(run: RunRecord, series: Series) -> tuple[dict[float, Faa], dict[float, Faa]]:
    """A run's attacks in a series by ε; then those with its clean FAA and any own PGD-20 in it."""
    attacked, others = dict[float, Faa](), dict[float, Faa]()
    own = Attack.as_usual("pgd", run.settings)
    for attack, done, faa in attacks_of(run):
        if series_of(attack, done) == series:
            attacked[attack.eps] = faa
            others |= {0.0: done.clean_faa} if done.clean_faa else {}
            others |= {own.eps: done.pgd_faa} if replace(attack, eps=own.eps) == own else {}
    return attacked, others | attacked


def _common(by_seed: Sequence[dict[float, Faa]]) -> list[float]:
    return sorted(eps for eps in by_seed[0] if all(eps in run for run in by_seed))
