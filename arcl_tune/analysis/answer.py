"""Decide what a study's statistics allow the report to claim."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from arcl_tune.analysis import health, ranking
from arcl_tune.analysis.bounds import bound_claims
from arcl_tune.analysis.choices import cell_of, choices_of
from arcl_tune.analysis.claims import (
    Answer,
    Comparison,
    Conclusion,
    Confirmed,
    KnobClaim,
    Limit,
    Reason,
    ScoreClaim,
)
from arcl_tune.analysis.comparisons import Contrast, against_baseline
from arcl_tune.analysis.curves import curve_of
from arcl_tune.analysis.differences import differences, unsearched
from arcl_tune.analysis.estimates import spread_of
from arcl_tune.analysis.knobs import Knob
from arcl_tune.analysis.methods import methods_of
from arcl_tune.analysis.robustness_curves import robustness_curves
from arcl_tune.analysis.search_changes import search_changes
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.tuning import tunings_of
from arcl_tune.analysis.widening import untried_ends, widening_of
from arcl_tune.analysis.words import cell_name, with_values
from arcl_tune.config.confirmed import on_test_split
from arcl_tune.config.threats import threat_of
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.snapshot import BASELINE, Trial

_TRIALS_TO_DISMISS = 4  # for each of several knobs; with fewer, one's effect can hide another's

_latest: dict[str, Answer] = {}  # by the digest of its records


def shared_answer(stats: StudyStats) -> Answer:
    """Like `answer_of`, but computed once for a command's report, MLflow and the terminal."""
    if (answer := _latest.get(stats.digest)) is None:
        _latest.clear()
        answer = _latest[stats.digest] = answer_of(stats)
    return answer


def answer_of(stats: StudyStats) -> Answer:
    """Every claim of the report, as `answer.json` holds it."""
    answer = _claims(stats)
    answer.dropped, answer.widening = stats.snapshot.study.dropped, widening_of(stats)
    answer.untried_ends = list(untried_ends(stats))
    answer.robustness = robustness_curves(stats.snapshot)
    if stats.spec.confirms:
        records = (cell.record for cell in stats.snapshot.dropped)
        answer.dropped_cells = [f"{each.variant}{with_values(each.params)}" for each in records]
    answer.variants = {name: _claims(part) for name, part in stats.variants.items()}
    answer.tuning = tunings_of(stats.snapshot) if stats.variants else {}
    answer.choices, answer.methods = choices_of(stats.snapshot), methods_of(stats)
    if stats.search:
        answer.search_changes = list(search_changes(stats.snapshot, stats.search))
    return answer


def _claims(stats: StudyStats) -> Answer:
    """The claims about a study, or about one variant of a search."""
    snapshot, spec, ranked = stats.snapshot, stats.spec, stats.ranked
    first, *others = (_conclusion(stats, metric) for metric in spec.objectives)
    front = ranking.pareto_front(ranked, spec.objectives) if others and first.best else []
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
        trials=Counter[str](trial.status for trial in stats.trials),
        tried_values=_values(stats, stats.trials),
        diverged_values=_values(stats, [t for t in stats.trials if t.status == "diverged"]),
        unsearched=unsearched(stats.finished) if stats.is_search and not stats.variants else [],
        pareto_front=[trial.record.number for trial in front],
        other_objectives=others,
        health=health.health_of(snapshot),
        limits=list(_limits(stats)) if stats.finished else [],
        constraints=spec.constraints,
    )


def _conclusion(stats: StudyStats, metric: str) -> Conclusion:
    ranked, names = ranking.best_first(stats.snapshot, metric), _names(stats)

    def score(trial: Trial) -> ScoreClaim:
        return ScoreClaim(
            trial=trial.record.number,
            name=names[trial.record.fingerprint],
            params=trial.record.params,
            score=spread_of(trial, metric),
            constraints=bound_claims(trial, stats.spec.constraints),
        )

    found = Conclusion(objective=metric)
    found.ranking, found.infeasible = list(map(score, ranked)), list(map(score, stats.infeasible))
    found.best = next(iter(found.ranking), None)
    # Variants are compared by their confirmation, since each one's best score is optimistic.
    if stats.variants or not (ranked or found.infeasible):
        return found
    pairs = [Contrast.between(names[t.record.fingerprint], t, ranked[0]) for t in ranked[1:]]
    found.against_best = list(_comparisons(stats, metric, pairs))
    behind = {each.trial for each in found.against_best if each.verdict == "worse"}
    found.tied_values = _values(stats, [t for t in ranked if t.record.number not in behind])
    found.confirmations = list(_confirmed(stats, ranked[0], metric)) if ranked else []
    found.confidence = 1 - stats.trials_error_rate(metric)
    found.resolution = stats.scores(metric).resolution or None
    if stats.is_search:
        model = stats.model(metric)
        found.knobs = {k.key: _knob(stats, metric, k, ranked, bool(behind)) for k in stats.knobs}
        found.knobs_error_rate = stats.knobs_error_rate
        found.fitted_trials = len(model.scores.trials) if model else None
        found.fits_poorly = bool(model and model.fits_poorly)
    else:
        contrasts = against_baseline(stats.spec, stats.trials)
        found.against_baseline = list(_comparisons(stats, metric, contrasts))
    return found


def _names(stats: StudyStats) -> dict[str, str]:
    """Each trial's name by its fingerprint. Cells that share their runs share one name."""
    if stats.is_search:
        return {t.record.fingerprint: f"trial {t.record.number}" for t in reversed(stats.trials)}
    names: dict[str, list[str]] = {}
    for trial in stats.trials:
        names.setdefault(trial.record.fingerprint, []).append(cell_name(stats.spec, trial))
    return {fingerprint: " = ".join(shared) for fingerprint, shared in names.items()}


def _comparisons(
    stats: StudyStats, metric: str, contrasts: Sequence[Contrast]
) -> Iterator[Comparison]:
    scores, error_rate = stats.scores(metric), stats.trials_error_rate(metric)
    for contrast in contrasts:
        by_seed, difference = contrast.by_seed(metric), stats.difference(contrast, metric)
        if by_seed is None or difference is None:
            continue
        is_real = difference.excludes_zero
        trial, against = (trial.record.number for _, trial in contrast.weights)
        yield Comparison(
            name=contrast.label,
            trial=trial,
            against=against,
            verdict=difference.verdict(metric),
            difference=difference,
            more_seeds=None if is_real else scores.seeds_to_settle(by_seed, error_rate),
            settings=contrast.differences,
        )


def _knob(
    stats: StudyStats, metric: str, knob: Knob, ranked: list[Trial], trials_differ: bool
) -> KnobClaim:
    """One searched setting's fitted curve, and the verdict on whether it matters."""
    model, effect = stats.model(metric), stats.effects(metric).get(knob.key)
    has_one_seed = len(stats.spec.seeds) == 1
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
    if effect.p_value < stats.knobs_error_rate:
        claim.verdict, claim.reason = "matters", None
        claim.edge = knob.edge_of(ranked[0]) if ranked else None
        gains = {v: model.scores.sign * m for v, m in zip(claim.values, claim.means, strict=True)}
        if stats.infeasible:
            # Values that are feasible one by one may be infeasible together.
            allowed = knob.levels(ranked) if len(model.knobs) == 1 else []
            gains = {value: gains[value] for value in allowed if value in gains}
        if gains and not model.fits_poorly:
            claim.best = max(gains, key=gains.__getitem__)
        return claim
    reasons: dict[Reason, Any] = {
        "close call": effect.more_seeds,
        "confounded": any(each.is_confounded for each in stats.effects(metric).values()),
        "too few trials": 1 < len(model.knobs) > len(model.positions) / _TRIALS_TO_DISMISS,
        "pruned trials": stats.pruned,
        "poor fit": model.fits_poorly,
        "trials differ": trials_differ and len(model.knobs) == 1,
    }
    claim.reason = next((reason for reason, holds in reasons.items() if holds), None)
    claim.verdict = "undecided" if claim.reason else "no detectable effect"
    return claim


def _confirmed(stats: StudyStats, best: Trial, metric: str) -> Iterator[Confirmed]:
    """The best trial's test scores in each confirmation that used fresh seeds."""
    on_test = on_test_split(metric)
    constraints = {on_test_split(name): bounds for name, bounds in stats.spec.constraints.items()}
    for snapshot in stats.confirmations:
        cell, baseline = cell_of(snapshot, best.record.number), None
        if not ranking.confirms_variants(snapshot.study.spec):  # there, it is a method's name
            baseline = next((t for t in snapshot.trials if t.record.variant == BASELINE), None)
        is_fresh = not set(snapshot.study.spec.seeds) & set(stats.spec.seeds)
        if cell and is_fresh and on_test in cell.means:
            label = f"{cell.record.variant} vs {BASELINE}"
            pairs = [Contrast.between(label, cell, baseline)] if baseline else []
            yield Confirmed(
                study=snapshot.study.spec.name,
                score=spread_of(cell, on_test),
                settings=differences([cell], [best]),
                against_baseline=next(_comparisons(StudyStats(snapshot), on_test, pairs), None),
                constraints=bound_claims(cell, constraints),
                has_other_code=_differ_in_code(cell, best),
            )


def _differ_in_code(one: Trial, other: Trial) -> bool:
    """Whether the trials were trained by different versions of some file, as far as is recorded."""
    ours, theirs = ([run.code for run in trial.runs if run.code] for trial in (one, other))
    return any(a[file] != b[file] for a in ours for b in theirs for file in a.keys() & b.keys())


def _values(stats: StudyStats, trials: Sequence[Trial]) -> dict[str, list[Any]]:
    """The values that each varied setting has in these trials."""
    return {knob.key: levels for knob in stats.knobs if (levels := knob.levels(trials))}


def _limits(stats: StudyStats) -> Iterator[Limit]:
    """The caveats that apply to this study."""
    records = [trial.record for trial in stats.finished]
    if any(knob.key == "buffer.size" for knob in stats.knobs):
        yield "buffer is a cost"
    if len(stats.spec.seeds) == 2:
        yield "two seeds"
    if stats.spec.preset == "quick" and {r.settings["data.name"] for r in records} == {"digits"}:
        yield "quick preset"
    problems = {
        (threat_of(r.settings), r.settings["data.tasks"], r.digests.get(DATA)) for r in records
    }
    if len(problems) > 1:
        yield "different problems"
