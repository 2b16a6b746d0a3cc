"""The report's claims, on simulated records whose truth is known."""

from functools import cache

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from arcl_tune.analysis import comparisons
from arcl_tune.analysis.costs import costs
from arcl_tune.analysis.importance import importances
from arcl_tune.analysis.report.sections import answer
from tests.analysis.helpers import (
    ALPHA,
    OBJECTIVE,
    THREE_KNOBS,
    planted,
    scored,
    search_design,
    sweep_design,
)

ABLATION = {
    "baseline": {},
    "aflc": {"aflc.enabled": True, "aflc.future": "zero"},
    "prior": {"aflc.enabled": True},
    "raer": {"raer.enabled": True},
    "aflc_raer": {"aflc.enabled": True, "aflc.future": "zero", "raer.enabled": True},
    "all": {"aflc.enabled": True, "raer.enabled": True},
}


@pytest.fixture(autouse=True)
def remembered_quantiles(monkeypatch):
    """SciPy integrates for each anew, which would take most of these tests' time."""
    monkeypatch.setattr(stats.studentized_range, "ppf", cache(stats.studentized_range.ppf))


def said(evidence):
    return " ".join(answer.section(evidence).blocks)


def test_the_planted_knob_ranks_first_its_optimum_is_found_and_the_inert_one_is_called_so():
    evidence = scored(*search_design(THREE_KNOBS, 30), planted, np.random.default_rng(0))
    shares = importances(evidence.spec, evidence.scores(OBJECTIVE), evidence.knobs)
    alpha, target, zero = (shares[key] for key in THREE_KNOBS)
    assert alpha.low <= alpha.share <= alpha.high and alpha.low > target.high > zero.share
    text = said(evidence)
    assert float(text.partition("is best near ")[2].split()[0].rstrip(".")) == approx(4.5, abs=0.4)
    assert text.index("aflc.alpha matters") < text.index("lider.w_target matters")
    assert "No detectable effect: lider.w_zero." in text and "optimistic" in text
    tied = [trial.record.params["aflc.alpha"] for trial in evidence.tied_with_best(OBJECTIVE)]
    assert (
        2 < min(tied) < 4.5 < max(tied)
        and f"aflc.alpha from {min(tied):g} to {max(tied):g}" in text
    )


def test_that_holds_across_simulations_and_the_band_covers_the_true_curve():
    right, covered = [], []
    for seed in range(60):
        design = search_design(THREE_KNOBS, 24, design_seed=seed)
        evidence = scored(*design, planted, np.random.default_rng(seed))
        verdicts, fit = evidence.effects(OBJECTIVE), evidence.model(OBJECTIVE).fit("aflc.alpha")
        is_found = abs(fit.values[fit.means.argmax()] - 4.5) < 0.5
        right.append((verdicts["aflc.alpha"], is_found, verdicts["lider.w_zero"] is False))
        level = np.mean([t.means[OBJECTIVE] - planted(t.record.settings) for t in evidence.trials])
        truth = [
            np.mean([planted(t.record.settings | {"aflc.alpha": a}) for t in evidence.trials])
            for a in fit.values[::10]
        ]
        covered.append(np.abs(fit.means[::10] - level - truth) <= fit.margins[::10])
    assert (np.mean(right, axis=0) >= 0.9).all() and np.mean(covered) > 0.9


def test_where_lower_is_better_the_best_value_is_the_lowest():
    design = search_design(ALPHA, 12, objective="val/class_il/clean_forgetting")
    evidence = scored(*design, lambda s: 50, np.random.default_rng(0))
    for trial in evidence.trials:
        for run in trial.runs:
            forgetting = (trial.record.params["aflc.alpha"] - 2) ** 2 + run.metrics[OBJECTIVE] / 10
            run.metrics["val/class_il/clean_forgetting"] = forgetting
    assert float(said(evidence).partition("is best near ")[2][:3]) == approx(2, abs=0.4)


def test_a_knob_that_only_some_trials_read_is_judged_too():
    space = ALPHA | {"defense.name": ["at", "trades"], "defense.beta": {"low": 1, "high": 11}}
    evidence = scored(
        *search_design(space, 60),
        lambda s: 40 + 3 * s.get("defense.beta", 6),
        np.random.default_rng(0),
    )
    shares = importances(evidence.spec, evidence.scores(OBJECTIVE), evidence.knobs)
    assert max(shares, key=lambda key: shares[key].share) == "defense.beta"
    verdicts = evidence.effects(OBJECTIVE)
    assert verdicts["defense.beta"] and not verdicts["aflc.alpha"]


def test_too_little_evidence_is_said_to_be_so():
    few = scored(*search_design(THREE_KNOBS, 4), planted, np.random.default_rng(0))
    assert not importances(few.spec, few.scores(OBJECTIVE), few.knobs)
    assert "Too few trials finished to judge" in said(few) and "matters" not in said(few)
    one_seed = said(scored(*search_design(ALPHA, 12, seeds=1), planted, np.random.default_rng(0)))
    assert "With one seed" in one_seed and "matters" not in one_seed


@pytest.mark.parametrize("kind", ["search", "sweep"])
def test_identical_trials_are_rarely_claimed_to_differ(kind):
    sweep = {"variants": ABLATION, "grid": {"train.lr": [0.1, 0.2]}}
    design = search_design(THREE_KNOBS, 12) if kind == "search" else sweep_design(sweep)
    texts = [said(scored(*design, lambda s: 50, np.random.default_rng(n))) for n in range(500)]
    silent = "none can be told from the best" if kind == "search" else "no detectable effect"
    assert 0 < np.mean([silent not in text or "matters" in text for text in texts]) <= 0.08


def test_curves_that_differ_by_seed_and_cancel_on_average_are_rarely_claimed_either():
    design, claims = search_design(ALPHA, 12), []
    for number in range(400):
        generator = np.random.default_rng(number)
        evidence = scored(*design, lambda s: 50, generator, noise=0.3)
        slopes = generator.normal(0, 1.5, 3)
        for trial in evidence.trials:
            for run, slope in zip(trial.runs, slopes, strict=True):
                run.metrics[OBJECTIVE] += slope * (trial.record.params["aflc.alpha"] / 3.5 - 1)
        claims.append("matters" in said(evidence))
    assert np.mean(claims) <= 0.12


def test_a_large_effect_whose_size_differs_by_seed_is_undecided_and_not_inert():
    design = search_design(THREE_KNOBS, 24, seeds=2)
    evidence = scored(*design, lambda s: 50, np.random.default_rng(0), noise=0.3)
    for trial in evidence.trials:
        for run, slope in zip(trial.runs, (1, 3), strict=True):
            run.metrics[OBJECTIVE] += slope * trial.record.params["aflc.alpha"]
    text = said(evidence)
    assert "Undecided: aflc.alpha." in text and "Too few" not in text
    assert "No detectable effect: lider.w_target and lider.w_zero." in text


def test_a_pairs_surface_does_not_take_on_the_effect_of_another_knob():
    evidence = scored(*search_design(THREE_KNOBS, 30), planted, np.random.default_rng(0), 0.1)
    adjusted = evidence.model(OBJECTIVE).adjusted_means(["lider.w_target", "lider.w_zero"])
    own = [planted(trial.record.settings | {"aflc.alpha": 4.5}) for trial in evidence.trials]
    measured = evidence.scores(OBJECTIVE).values.mean(axis=1)
    assert np.std(adjusted - own) < 0.2 < 2 < np.std(measured - own)
    assert adjusted.mean() == approx(measured.mean())


@pytest.mark.parametrize("design_seed", range(4))
def test_a_cliff_is_not_smoothed_into_a_false_optimum_or_into_no_effect(design_seed):
    def cliff(settings):
        return 45 + 2 * settings["aflc.alpha"] if settings["aflc.alpha"] < 5.5 else 17

    design = search_design(ALPHA, 16, design_seed=design_seed)
    text = said(scored(*design, cliff, np.random.default_rng(0), noise=0.5))
    assert "aflc.alpha matters." in text and "trust the measured points" in text


def test_the_values_that_diverged_are_named():
    evidence = scored(*search_design(ALPHA, 12), lambda s: 50, np.random.default_rng(0))
    high = [t for t in evidence.snapshot.trials if t.record.params["aflc.alpha"] > 4]
    for trial in high:
        trial.runs[0].end("diverged")
    lowest = min(trial.record.params["aflc.alpha"] for trial in high)
    assert f"{len(high)} trials diverged, with aflc.alpha from {lowest:g}" in said(evidence)


def test_a_verdict_never_contradicts_its_paired_interval():
    evidence = scored(
        *sweep_design({"variants": ABLATION}), lambda s: 50, np.random.default_rng(0), 0.1
    )
    for run, shift in zip(evidence.trials[1].runs, (8, 20, 32), strict=True):
        run.metrics[OBJECTIVE] += shift
    assert evidence.least_real_gap(OBJECTIVE) < 20 and "Better" not in said(evidence)


@pytest.mark.parametrize("defense", ["at", "trades", "fat", "lbgat", "score"])
def test_no_setting_that_only_a_defense_reads_hides_the_undefended_twin(defense):
    fixed = {"aflc.enabled": True, "lider.enabled": True}
    design = sweep_design({"fixed": fixed, "grid": {"defense.name": ["none", defense]}})
    evidence = scored(*design, lambda s: 50, np.random.default_rng(0))
    assert [found.defended for found in costs(evidence.trials, "val")] == evidence.trials[1:]


def test_rrd_takes_the_joint_cell_at_its_own_point_of_the_grid():
    grid = {
        "learner.name": ["er", "joint"],
        "defense.name": ["none", "at"],
        "train.epochs": [1, 50],
    }
    design = sweep_design({"grid": grid})
    evidence = scored(
        *design,
        lambda s: 9 + s["train.epochs"] * (s["defense.name"] == "at"),
        np.random.default_rng(0),
        0,
    )
    assert [found.rrd.mean for found in costs(evidence.trials, "val") if found.rrd] == [0, 0]


def test_paired_intervals_cover_the_truth_at_their_level():
    design, covered = sweep_design({"variants": {"off": {}, "on": {"raer.enabled": True}}}), []
    for seed in range(1000):
        evidence = scored(
            *design, lambda s: 50 + 2 * s["raer.enabled"], np.random.default_rng(seed)
        )
        (contrast,) = comparisons.against_baseline(evidence.spec, evidence.trials)
        interval = contrast.estimate(OBJECTIVE)
        covered.append(interval.low < 2 < interval.high)
    assert 0.92 <= np.mean(covered) <= 0.98
    on, off = ([run.metrics[OBJECTIVE] for run in t.runs] for t in evidence.trials[::-1])
    assert (interval.low, interval.high) == approx(stats.ttest_rel(on, off).confidence_interval())


def test_a_cell_is_compared_with_the_baseline_at_its_own_point_of_the_grid():
    variants = {"er": {}, "aflc": {"aflc.enabled": True}, "sgd": {"learner.name": "sgd"}}
    design = sweep_design(
        {"variants": variants, "grid": {"buffer.size": [10, 20], "aflc.alpha": [1]}}
    )
    evidence = scored(
        *design,
        lambda s: s.get("buffer.size", 5) + 9 * s["aflc.enabled"],
        np.random.default_rng(0),
        noise=0.01,
    )
    contrasts = comparisons.against_baseline(evidence.spec, evidence.trials)
    assert [c.estimate(OBJECTIVE).mean for c in contrasts] == approx([9, 9, -5, -15], abs=0.1)
    assert "Worse: sgd vs er, buffer.size=10 (-5.0)" in said(evidence)


def test_main_effects_and_interactions_of_the_component_ablation():
    def truth(s):
        aflc = {None: 0, "zero": 4, "mean": 6}[s.get("aflc.future")]
        return 40 + aflc + s["raer.enabled"] * (1 + 2 * (aflc == 6))

    evidence = scored(
        *sweep_design({"variants": ABLATION}), truth, np.random.default_rng(0), noise=0
    )
    effects = comparisons.factorial_effects(*comparisons.factorial(evidence.spec, evidence.trials))
    assert {c.label: c.estimate(OBJECTIVE).mean for c in effects} == approx(
        {
            "aflc future=zero vs no aflc": 4,
            "aflc future=mean vs no aflc": 7,
            "raer vs no raer": 5 / 3,
            "(aflc future=zero vs no aflc) × (raer vs no raer)": 0,
            "(aflc future=mean vs no aflc) × (raer vs no raer)": 2,
        }
    )
    assert comparisons.factorial(evidence.spec, evidence.trials[:-1]) == ([], {})


def test_crd_fri_and_rrd():
    """From Mi et al.'s Table I, which prints an RRD of 31.70 because it leaves out two terms."""
    table = {
        ("er", "none"): [(48.80, 92.89), (60.00, 5.00), (0.27, 0.01)],
        ("er", "at"): [(28.18, 84.49), (80.58, 10.23), (17.86, 44.30)],
        ("joint", "none"): [(91.81, 98.17), None, (0.00, 0.00)],
        ("joint", "at"): [(79.33, 94.80), None, (50.93, 74.63)],
    }
    grid = {"learner.name": ["er", "joint"], "defense.name": ["none", "at"]}
    evidence = scored(*sweep_design({"grid": grid}), lambda s: 50, np.random.default_rng(0))
    for trial, figures in zip(evidence.trials, table.values(), strict=True):
        for run in trial.runs:
            run.metrics = {
                f"val/{scenario}/{name}": value
                for name, pair in zip(
                    ("clean_faa", "clean_forgetting", "robust_faa"), figures, strict=True
                )
                for scenario, value in zip(("class_il", "task_il"), pair or (), strict=False)
            }
    er, joint = costs(evidence.trials, "val")
    assert (er.crd.mean, er.fri.mean, er.rrd.mean) == approx((14.51, 12.905, 31.84))
    assert (joint.fri, joint.rrd) == (None, None)
    assert next(costs(evidence.trials[:2], "val")).rrd is None
