"""A search's claims on its knobs, on simulated records whose truth is known."""

import numpy as np
import pytest
from pytest import approx

from arcl_tune.analysis import curves, sensitivity
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.importance import importances
from benchmarks.claims import Scenario, rates
from benchmarks.simulation import ALPHA, THREE_KNOBS, planted, scored, search_design
from tests.analysis.helpers import OBJECTIVE, measured

BUNCHED = {
    0: (50.96, 49.48),
    0.2266: (49.47, 48.87),
    0.3733: (47.52, 48.89),
    0.8541: (46.63, 46.54),
    1.36: (41.95, 46.24),
    3.5: (43.65, 37.50),
    3.646: (35.92, 38.46),
    7: (36.34, 35.98),
}
QUICK_SAMPLERS = ("tpe", "random", "nsga2")


def along_alpha(scores):
    study, _ = search_design(ALPHA, len(scores), seeds=len(next(iter(scores.values()))))
    records = [study.new_trial(n, {"aflc.alpha": float(alpha)}) for n, alpha in enumerate(scores)]
    return measured((study, records), scores.values())


def curve_of(stats, metric=OBJECTIVE):
    return curves.curve_of(stats.model(metric), stats.knobs[0])


def verdicts(answer):
    return [claim.verdict for claim in answer.knobs.values()]


def test_bunched_trials_give_a_steady_fall_of_about_thirteen_points():
    stats = along_alpha(BUNCHED)
    claim = answer_of(stats).knobs["aflc.alpha"]
    assert (claim.verdict, claim.best, claim.edge) == ("matters", 0, "lower")
    assert claim.span == approx(13.2, abs=0.6) and np.diff(claim.means).max() < 0.05
    assert not [value for value in claim.values if 4.4 < value < 6.2]  # no trial is near
    curve = curve_of(stats)
    assert np.diff(curve.means).max() < 0.05 and curve.lows.min() > 0


def test_the_band_widens_where_no_trial_is_near_even_if_the_trials_are_level():
    generator = np.random.default_rng(0)
    scores = {alpha: generator.normal(50, 1, 30) for alpha in (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1, 1.2)}
    curve = curve_of(along_alpha(scores))
    widths = curve.highs - curve.lows
    assert widths[-1] > 2 * widths[curve.is_near].mean() and not curve.is_near[-1]


@pytest.mark.parametrize("top", [60, 79.9])
def test_a_cliff_between_bunched_trials_leaves_neither_the_metrics_range_nor_their_own(top):
    generator = np.random.default_rng(0)
    alphas = (0, 1, 3, 3.4, 3.45, 3.5, 3.55, 5, 7)
    scores = {a: abs(top * (a < 3.48) - abs(generator.normal(0, 0.2, 3))) for a in alphas}
    stats = along_alpha(scores)
    for metric in (OBJECTIVE, "val/class_il/clean_faa"):
        curve, means = curve_of(stats, metric), stats.scores(metric).values.mean(axis=1)
        assert (curve.lows >= 0).all() and (curve.highs <= 100).all()
        assert ((curve.lows <= curve.means) & (curve.means <= curve.highs)).all()
        assert 0.8 * np.ptp(means) < curve.span <= np.ptp(means) + 1e-9


def test_false_claims_are_rare_even_when_the_slope_differs_by_seed():
    """`benchmarks.claims` has more studies, more truths and every sampler."""
    found = rates(Scenario(slopes=1.5), range(120), QUICK_SAMPLERS)
    assert found.has_false_claim <= 0.07 and found.covered >= 0.9 and found.is_overstated <= 0.01


def test_an_effect_of_five_times_the_noise_is_found_and_not_overstated():
    found = rates(Scenario("line", 5), range(120), QUICK_SAMPLERS)
    assert found.is_found >= 0.9 and found.covered >= 0.9 and found.is_overstated <= 0.01


def test_the_planted_knob_ranks_first_its_optimum_is_found_and_the_inert_one_is_called_so():
    stats = scored(*search_design(THREE_KNOBS, 30), planted, np.random.default_rng(0), 0.5)
    shares = importances(stats.spec, stats.scores(OBJECTIVE), stats.knobs)
    alpha, target, zero = (shares[key] for key in THREE_KNOBS)
    assert alpha.low <= alpha.share <= alpha.high and alpha.low > target.high > zero.share
    answer = answer_of(stats)
    assert verdicts(answer) == ["matters", "matters", "no detectable effect"]
    assert answer.knobs["aflc.alpha"].best == approx(4.5, abs=0.5)
    assert answer.knobs["lider.w_target"].span == approx(0.7 * np.log(100), abs=1)
    tied = answer.tied_values["aflc.alpha"]
    assert 1 < min(tied) < 4.5 < max(tied)


def test_where_lower_is_better_the_best_value_is_the_lowest():
    design = search_design(ALPHA, 12, objective="val/class_il/clean_forgetting")
    stats = scored(*design, lambda s: 50, np.random.default_rng(0))
    for trial in stats.trials:
        for run in trial.runs:
            forgetting = (trial.record.params["aflc.alpha"] - 2) ** 2 + run.metrics[OBJECTIVE] / 10
            run.metrics["val/class_il/clean_forgetting"] = forgetting
    answer = answer_of(stats)
    assert answer.knobs["aflc.alpha"].best == approx(2, abs=0.4)
    assert answer.against_best[-1].verdict == "worse" and answer.against_best[-1].difference.low > 0


def test_a_knob_that_only_some_trials_read_is_judged_on_those():
    space = ALPHA | {"defense.name": ["at", "trades"], "defense.beta": {"low": 1, "high": 11}}
    stats = scored(
        *search_design(space, 40),
        lambda s: 40 + 3 * s["defense.beta"] if "defense.beta" in s else 20,
        np.random.default_rng(0),
        noise=0.2,
    )
    knobs = answer_of(stats).knobs
    beta, defense = knobs["defense.beta"], knobs["defense.name"]
    assert beta.means == approx(40 + 3 * np.array(beta.values), abs=1)
    assert (defense.values, defense.best) == (["at", "trades"], "trades")
    assert beta.verdict == "matters" != knobs["aflc.alpha"].verdict


def test_too_little_evidence_is_said_to_be_so():
    few = scored(*search_design(THREE_KNOBS, 4), planted, np.random.default_rng(0))
    assert not importances(few.spec, few.scores(OBJECTIVE), few.knobs)
    assert {(c.verdict, c.reason) for c in answer_of(few).knobs.values()} == {
        ("undecided", "too few trials")
    }
    lone = answer_of(scored(*search_design(ALPHA, 12, seeds=1), planted, np.random.default_rng(0)))
    assert lone.knobs["aflc.alpha"].reason == "one seed"
    assert {each.verdict for each in lone.against_best} == {"no detectable difference"}


def test_an_effect_whose_size_differs_by_seed_is_a_close_call_that_more_seeds_settle():
    def answer(slopes):
        design = search_design(THREE_KNOBS, 24, seeds=len(slopes))
        stats = scored(*design, lambda s: 30, np.random.default_rng(0), noise=0.3)
        for trial in stats.trials:
            for run, slope in zip(trial.runs, slopes, strict=True):
                run.metrics[OBJECTIVE] += slope * trial.record.params["aflc.alpha"]
        return answer_of(stats).knobs["aflc.alpha"]

    close = answer([1, 3, 2])
    assert (close.verdict, close.reason) == ("undecided", "close call")
    assert answer(np.resize([1, 3, 2], 3 + close.more_seeds)).verdict == "matters"


def test_knobs_that_interact_lend_no_effect_to_a_third():
    def crossed(settings):
        return 50 + 3 * (settings["aflc.alpha"] - 3.5) * np.log(10 * settings["lider.w_target"])

    answers = [
        answer_of(
            scored(
                *search_design(THREE_KNOBS, 20, design_seed=n), crossed, np.random.default_rng(n)
            )
        )
        for n in range(4)
    ]
    assert all(answer.fits_poorly for answer in answers)
    assert {verdicts(answer)[2] for answer in answers} == {"undecided"}


def test_a_pairs_surface_does_not_take_on_the_effect_of_another_knob():
    stats = scored(*search_design(THREE_KNOBS, 30), planted, np.random.default_rng(0), 0.1)
    pair = stats.knobs[1:]
    x, y = (np.array(knob.values(stats.trials)) for knob in pair)
    surface = stats.model(OBJECTIVE).surface(pair, x, y)
    means = stats.scores(OBJECTIVE).values.mean(axis=1)
    assert np.std(surface - 0.7 * np.log(x)) < 0.2 < 2 < np.std(means - 0.7 * np.log(x))
    assert surface.mean() == approx(means.mean())


def test_a_large_search_is_fitted_on_trials_from_its_whole_range(monkeypatch):
    monkeypatch.setattr(sensitivity, "MOST_TRIALS", 20)
    generator = np.random.default_rng(0)
    alphas = [*np.linspace(4, 5, 90), 0, 2, 7]
    answer = answer_of(along_alpha({a: generator.normal(30 + 3 * a, 0.3, 3) for a in alphas}))
    assert answer.fitted_trials == 20 and answer.knobs["aflc.alpha"].span == approx(21, abs=1)


def test_a_default_that_follows_a_searched_setting_is_named():
    design = search_design({"learner.name": ["er", "der"]}, 6, fixed={})
    answer = answer_of(scored(*design, lambda s: 50, np.random.default_rng(0)))
    assert answer.unsearched == ["train.lr"]


def test_the_values_that_diverged_are_named():
    stats = scored(*search_design(ALPHA, 12), lambda s: 50, np.random.default_rng(0))
    high = [t for t in stats.snapshot.trials if t.record.params["aflc.alpha"] > 4]
    for trial in high:
        trial.runs[0].end("diverged")
    expected = sorted(trial.record.params["aflc.alpha"] for trial in high)
    assert answer_of(stats).diverged_values == {"aflc.alpha": expected}


def test_a_cliff_is_not_blamed_on_a_knob_that_mimics_it_by_chance():
    def cliff(settings):
        return 60 - 40 * (settings["aflc.alpha"] > 5)

    study, _ = search_design(THREE_KNOBS, 8)
    alphas, weights = (0, 1, 2, 3, 4, 5.5, 6, 7), (0.02, 0.01, 0.04, 0.03, 0.015, 1, 0.5, 0.7)
    points = zip(alphas, weights, (0.01, 0.1, 1) * 3, strict=False)
    records = [
        study.new_trial(n, dict(zip(THREE_KNOBS, p, strict=True))) for n, p in enumerate(points)
    ]
    knobs = answer_of(scored(study, records, cliff, np.random.default_rng(0))).knobs
    assert knobs["lider.w_target"].verdict == "undecided"
    assert knobs["aflc.alpha"].verdict != "no detectable effect"


def test_the_best_value_of_a_whole_number_is_one():
    design = search_design({"train.epochs": {"low": 1, "high": 40}}, 12, fixed={})
    stats = scored(*design, lambda s: 60 - abs(s["train.epochs"] - 14), np.random.default_rng(0))
    claim = answer_of(stats).knobs["train.epochs"]
    assert claim.best == approx(14, abs=4) and {type(value) for value in claim.values} == {int}


def test_the_band_holds_a_cliff_anywhere_between_two_trials():
    generator = np.random.default_rng(0)
    scores = {a: generator.normal(60 if a < 3 else 20, 0.5, 3) for a in (0, 1, 2, 2.5, 4, 5, 6, 7)}
    curve = curve_of(along_alpha(scores))
    between = (np.array(curve.values) > 2.5) & (np.array(curve.values) < 4)
    assert (curve.lows[between] < 20).all() and (curve.highs[between] > 60).all()
