"""The table of methods: a confirmation of a search with variants, as claims for `answer.json`."""

import itertools
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from arcl_tune.analysis.attack_sets import in_worst_faa
from arcl_tune.analysis.choices import Choice, choices_of
from arcl_tune.analysis.comparisons import Contrast
from arcl_tune.analysis.differences import Differences, unsearched
from arcl_tune.analysis.estimates import Interval, Spread, Verdict, on_all_images
from arcl_tune.analysis.ranking import confirms_variants
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.tuning import tunings_of
from arcl_tune.config.confirmed import Tuning
from arcl_tune.config.section import NormName
from arcl_tune.config.spec import Bounds
from arcl_tune.config.threats import threat_of
from arcl_tune.study.store.records import Status
from arcl_tune.study.store.snapshot import Trial


class MethodRow(Choice):
    """A method with the settings of one of its trials, and its scores on the test split."""

    status: Status
    scores: dict[str, Spread]  # by metric; empty until every seed has finished
    worst_over: list[str]  # the attacks behind its worst FAA, beside PGD-20


class MethodPair(BaseModel):
    """One row's scores minus another's. They differ if and only if the interval excludes 0."""

    first: str
    second: str
    verdict: Verdict  # of the first's objective
    differences: dict[str, Interval]  # by metric
    settings: Differences


class Methods(BaseModel):
    """Every claim about the methods, in the order of the search's file."""

    objective: str
    metrics: list[str]
    seeds: int
    preset: str
    norms: list[NormName]
    eps: list[float]  # of the attacks; several only if the methods differ in it
    constraints: dict[str, Bounds]  # the search's, on the validation split
    confidence: float  # of the intervals, for all pairs at once
    rows: list[MethodRow]
    pairs: list[MethodPair]
    tuning: dict[str, Tuning]  # by method, including those that have no row
    unsearched: list[str]  # settings in which the methods differ by their defaults alone
    replaced: list[str]  # methods that were confirmed before with other settings


def methods_of(stats: StudyStats) -> Methods | None:
    """The claims of the table of methods, or None for a study that has no such table."""
    snapshot, spec = stats.snapshot, stats.spec
    if not confirms_variants(spec):
        return None
    objective, tuning = spec.objectives[0], tunings_of(snapshot)
    faa = [f"{stats.scenario}/{name}" for name in ("clean_faa", "robust_faa", *stats.strong_scores)]
    metrics = list(dict.fromkeys([*spec.objectives, *faa]))
    cells = {cell.record.variant: cell for cell in snapshot.trials}
    rows = [_row(choice, cells.get(choice.name), metrics) for choice in choices_of(snapshot)]
    finished = [(row, cells[row.name]) for row in rows if row.status == "finished"]
    present = {cell.record.fingerprint for cell in snapshot.trials}
    former = {
        cell.record.variant
        for cell in snapshot.dropped
        if cell.status == "finished" and cell.record.fingerprint not in present
    }
    return Methods(
        objective=objective,
        metrics=metrics,
        seeds=len(spec.seeds),
        preset=spec.preset,
        norms=sorted({threat_of(cell.record.settings)[0] for cell in snapshot.trials}),
        eps=sorted({cell.record.settings["threat.eps"] for cell in snapshot.trials}),
        constraints={
            m: Bounds(**b) for r in spec.confirmed.values() for m, b in r.constraints.items()
        },
        confidence=1 - stats.trials_error_rate(objective),
        rows=rows,
        pairs=list(_pairs(stats, finished, metrics)),
        tuning=tuning,
        unsearched=unsearched(snapshot.trials),
        replaced=[name for name in tuning if name in former],
    )


def _row(choice: Choice, cell: Trial | None, metrics: Sequence[str]) -> MethodRow:
    scores = {metric: on_all_images(cell, metric) for metric in metrics} if cell else {}
    return MethodRow(
        **dict(choice),
        worst_over=in_worst_faa(cell) if cell else [],
        status=cell.status if cell else "unfinished",
        scores={metric: score for metric, score in scores.items() if score},
    )


def _pairs(
    stats: StudyStats, finished: Sequence[tuple[MethodRow, Trial]], metrics: Sequence[str]
) -> Iterator[MethodPair]:
    """Each row minus each row above it."""
    objective = metrics[0]
    for (second, theirs), (first, ours) in itertools.combinations(finished, 2):
        contrast = Contrast.between(first.label, ours, theirs)
        shared = (metric for metric in metrics if metric in first.scores.keys() & second.scores)
        gaps = {metric: gap for metric in shared if (gap := stats.difference(contrast, metric))}
        yield MethodPair(
            first=first.label,
            second=second.label,
            verdict=gaps[objective].verdict(objective),
            differences=gaps,
            settings=contrast.differences,
        )
