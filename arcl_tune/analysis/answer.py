"""From a study's evidence to its claims."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from arcl_tune.analysis import health, ranking
from arcl_tune.analysis.claims import (
    Answer,
    Comparison,
    Conclusion,
    Confirmed,
    Health,
    KnobClaim,
    Limit,
    Reason,
    ScoreClaim,
)
from arcl_tune.analysis.comparisons import Contrast, against_baseline, cell_name, per_seed
from arcl_tune.analysis.confirmation import BASELINE, variant_name, winner_name
from arcl_tune.analysis.curves import curve_of
from arcl_tune.analysis.differences import differences, unsearched
from arcl_tune.analysis.estimates import spread
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.snapshot import Trial

_TRIALS_TO_DISMISS = 4  # for each of several knobs; with fewer, one's effect can hide another's


def answer_of(evidence: StudyStats) -> Answer:
    snapshot, spec, ranked = evidence.snapshot, evidence.spec, evidence.ranked
    first, *others = (_conclusion(evidence, metric) for metric in spec.objectives)
    front = ranking.pareto_front(ranked, spec.objectives) if others else []
    return Answer(
        **dict(first),
        study=spec.name,
        kind=spec.kind,
        split=spec.split,
        seeds=spec.seeds,
        is_complete=snapshot.is_complete,
        is_confirmation=bool(spec.confirms),
        chosen_early=spec.chosen_early,
        planned_trials=snapshot.study.trial_count,
        trials=Counter[str](trial.status for trial in evidence.trials),
        tried_values=_values(evidence, evidence.trials),
        diverged_values=_values(evidence, [t for t in evidence.trials if t.status == "diverged"]),
        unsearched=unsearched(ranked) if evidence.is_search else [],
        pareto_front=[trial.record.number for trial in front],
        other_objectives=others,
        health=health_of(evidence),
        limits=list(_limits(evidence)) if ranked else [],
    )


def _conclusion(evidence: StudyStats, metric: str) -> Conclusion:
    scores = evidence.scores(metric)
    if not (ranked := _best_first(evidence, metric)):
        return Conclusion(objective=metric)
    best, *rest = ranked
    names = _names(evidence)
    listed = [
        ScoreClaim(
            trial=trial.record.number,
            name=names[trial.record.fingerprint],
            params=trial.record.params,
            score=spread(per_seed(trial, metric)),
        )
        for trial in ranked
    ]
    pairs = [Contrast.between(names[trial.record.fingerprint], trial, best) for trial in rest]
    against_best = list(_comparisons(evidence, metric, pairs))
    behind = {each.trial for each in against_best if each.verdict == "worse"}
    found = Conclusion(
        objective=metric,
        best=listed[0],
        confirmations=list(_confirmed(evidence, best, metric)),
        confidence=1 - evidence.trials_error_rate(metric),
        resolution=scores.resolution or None,
        ranking=listed,
        against_best=against_best,
        tied_values=_values(evidence, [t for t in ranked if t.record.number not in behind]),
    )
    if evidence.is_search:
        model = evidence.model(metric)
        found.knobs = {k.key: _knob(evidence, metric, k, bool(behind)) for k in evidence.knobs}
        found.knobs_error_rate = evidence.knobs_error_rate
        found.fitted_trials = len(model.scores.trials) if model else None
        found.fits_poorly = bool(model and model.fits_poorly)
    else:
        contrasts = against_baseline(evidence.spec, evidence.trials)
        found.against_baseline = list(_comparisons(evidence, metric, contrasts))
    return found


def _best_first(evidence: StudyStats, metric: str) -> list[Trial]:
    """A confirmation is led by the search's winner, since test scores must choose nothing."""
    spec, trials = evidence.spec, evidence.scores(metric).trials
    if not spec.confirms:
        return ranking.ranked(trials, [metric])
    winner = next((t for t in evidence.ranked if t.record.variant == winner_name(spec)), None)
    if winner is None:
        return []
    return [winner, *(t for t in trials if t.record.fingerprint != winner.record.fingerprint)]


def _names(evidence: StudyStats) -> dict[str, str]:
    """By fingerprint, since cells may share their runs."""
    if evidence.is_search:
        return {t.record.fingerprint: f"trial {t.record.number}" for t in evidence.trials}
    names: dict[str, list[str]] = {}
    for trial in evidence.trials:
        names.setdefault(trial.record.fingerprint, []).append(cell_name(evidence.spec, trial))
    return {fingerprint: " = ".join(shared) for fingerprint, shared in names.items()}


def _comparisons(
    evidence: StudyStats, metric: str, contrasts: Sequence[Contrast]
) -> Iterator[Comparison]:
    scores, error_rate = evidence.scores(metric), evidence.trials_error_rate(metric)
    for contrast in contrasts:
        by_seed, difference = contrast.by_seed(metric), evidence.difference(contrast, metric)
        if by_seed is None or difference is None:
            continue
        is_real, is_gain = difference.excludes_zero, scores.sign * difference.mean > 0
        trial, against = (trial.record.number for _, trial in contrast.weights)
        yield Comparison(
            name=contrast.label,
            trial=trial,
            against=against,
            verdict=("better" if is_gain else "worse") if is_real else "no detectable difference",
            difference=difference,
            more_seeds=None if is_real else scores.seeds_to_settle(by_seed, error_rate),
            settings=contrast.differences,
        )


def _knob(evidence: StudyStats, metric: str, knob: Knob, trials_differ: bool) -> KnobClaim:
    model, effect = evidence.model(metric), evidence.effects(metric).get(knob.key)
    has_one_seed = len(evidence.spec.seeds) == 1
    claim = KnobClaim(verdict="undecided", reason="one seed" if has_one_seed else "too few trials")
    if model is None or knob not in model.knobs:
        return claim
    curve = curve_of(model, knob)
    claim.span, claim.is_continuous = curve.span, knob.is_continuous
    claim.values = [value for value, near in zip(curve.values, curve.is_near, strict=True) if near]
    claim.means, claim.lows, claim.highs = (
        each[curve.is_near].tolist() for each in (curve.means, curve.lows, curve.highs)
    )
    if effect is None:
        return claim
    claim.p_value, claim.more_seeds = effect.p_value, effect.more_seeds
    if effect.p_value < evidence.knobs_error_rate:
        claim.verdict, claim.reason = "matters", None
        claim.edge = health.edge_of(knob, evidence.scores(metric).best)
        if not model.fits_poorly:
            claim.best = claim.values[(model.scores.sign * curve.means[curve.is_near]).argmax()]
        return claim
    reasons: dict[Reason, Any] = {
        "close call": effect.more_seeds,
        "confounded": any(each.is_confounded for each in evidence.effects(metric).values()),
        "too few trials": 1 < len(model.knobs) > len(model.positions) / _TRIALS_TO_DISMISS,
        "pruned trials": evidence.pruned,
        "poor fit": model.fits_poorly,
        "trials differ": trials_differ and len(model.knobs) == 1,
    }
    claim.reason = next((reason for reason, holds in reasons.items() if holds), None)
    claim.verdict = "undecided" if claim.reason else "no detectable effect"
    return claim


def _confirmed(evidence: StudyStats, best: Trial, metric: str) -> Iterator[Confirmed]:
    on_test = metric.replace("val/", "test/")
    for snapshot in evidence.confirmations:
        cells = {trial.record.variant: trial for trial in snapshot.trials}
        cell, baseline = cells.get(variant_name(best)), cells.get(BASELINE)
        is_fresh = not set(snapshot.study.spec.seeds) & set(evidence.spec.seeds)
        if cell and is_fresh and on_test in cell.means:
            label = f"{variant_name(best)} vs {BASELINE}"
            pairs = [Contrast.between(label, cell, baseline)] if baseline else []
            yield Confirmed(
                study=snapshot.study.spec.name,
                score=spread(per_seed(cell, on_test)),
                settings=differences([cell], [best]),
                against_baseline=next(_comparisons(StudyStats(snapshot), on_test, pairs), None),
            )


def _values(evidence: StudyStats, trials: Sequence[Trial]) -> dict[str, list[Any]]:
    return {knob.key: levels for knob in evidence.knobs if (levels := knob.levels(trials))}


def health_of(evidence: StudyStats) -> Health:
    runs = [run for _, run in evidence.snapshot.distinct_runs]
    leading = _best_first(evidence, evidence.spec.objectives[0])
    return Health(
        runs=sum(run.status not in ("unfinished", "pruned") for run in runs),
        findings=dict(health.runs_by_finding(runs).most_common()),
        of_the_best=sorted(health.runs_by_finding(leading[0].runs)) if len(leading) > 1 else None,
    )


def _limits(evidence: StudyStats) -> Iterator[Limit]:
    records = [trial.record for trial in evidence.ranked]
    if any(knob.key == "buffer.size" for knob in evidence.knobs):
        yield "buffer is a cost"
    if len(evidence.spec.seeds) == 2:
        yield "two seeds"
    if evidence.spec.preset == "quick" and {r.settings["data.name"] for r in records} == {"digits"}:
        yield "rehearsal"
    problems = {
        (r.settings["threat.eps"], r.settings["data.tasks"], r.digests.get(DATA)) for r in records
    }
    if len(problems) > 1:
        yield "different problems"
