"""Comparisons of cells, on simulated records whose truth is known."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import studentized_range, ttest_rel

from arcl_tune.analysis import comparisons
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.costs import costs
from arcl_tune.analysis.report.sections.contrasts import blocks
from arcl_tune.analysis.scores import is_above_tukey_quantile
from benchmarks.simulation import scored, search_design
from tests.analysis.helpers import OBJECTIVE, measured, sweep_design

ABLATION = {
    "baseline": {},
    "aflc": {"aflc.enabled": True, "aflc.future": "zero"},
    "prior": {"aflc.enabled": True},
    "raer": {"raer.enabled": True},
    "aflc_raer": {"aflc.enabled": True, "aflc.future": "zero", "raer.enabled": True},
    "all": {"aflc.enabled": True, "raer.enabled": True},
}


TWO_CELLS = {"variants": {"off": {}, "on": {"raer.enabled": True}}}


def tables_of(stats):
    return {block.name: block for block in blocks(stats)}


def test_identical_cells_are_rarely_claimed_to_differ():
    design, claims = sweep_design({"variants": ABLATION}), []
    for number in range(400):
        answer = answer_of(scored(*design, lambda s: 50, np.random.default_rng(number)))
        found = answer.against_best + answer.against_baseline
        claims.append(any(each.verdict != "no detectable difference" for each in found))
    assert 0 < np.mean(claims) <= 0.07


def test_each_verdict_is_that_of_the_interval_in_its_table():
    design, verdicts = sweep_design({"variants": ABLATION}), set()
    for number in range(40):
        generator = np.random.default_rng(number)
        spreads = generator.choice([0.2, 1, 5], (6, 1))
        stats = measured(design, generator.normal(generator.normal(50, 6, (6, 1)), spreads, (6, 3)))
        rows = tables_of(stats)["differences_class_il"].rows
        for claim, (name, shown, *_) in zip(answer_of(stats).against_baseline, rows, strict=True):
            expected = (
                "better"
                if shown.low > 0
                else "worse"
                if shown.high < 0
                else "no detectable difference"
            )
            assert (claim.name, claim.difference, claim.verdict) == (name, shown, expected)
            verdicts.add(expected)
    assert len(verdicts) == 3


def test_the_interval_is_the_wider_of_tukeys_and_the_pairs_own():
    scores = np.random.default_rng(0).normal(50, 0.3, (6, 3))
    scores[1] += (2, 5, 8)
    varying, steady, *_ = answer_of(
        measured(sweep_design({"variants": ABLATION}), scores)
    ).against_baseline
    own = ttest_rel(scores[1], scores[0]).confidence_interval()
    assert (varying.difference.low, varying.difference.high) == approx(own)
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    tukey = studentized_range.ppf(0.95, 6, 10) * np.sqrt((residuals**2).sum() / 10 / 3)
    assert steady.difference.high - steady.difference.mean >= tukey - 1e-6


@pytest.mark.parametrize("seeds", [2, 3, 30])
def test_a_gap_of_one_image_is_no_claim_however_well_the_seeds_agree(seeds):
    def verdicts(images):
        scores = [np.linspace(48, 52, seeds), np.linspace(48, 52, seeds) + 100 / 144]
        sweep = measured(sweep_design(TWO_CELLS | {"seeds": list(range(seeds))}), scores, images)
        (contrast,) = comparisons.against_baseline(sweep.spec, sweep.trials)
        study, _ = search_design({"aflc.alpha": [0, 1]}, 2, seeds)
        records = [study.new_trial(alpha, {"aflc.alpha": alpha}) for alpha in (0, 1)]
        search = answer_of(measured((study, records), scores, images))
        return [
            answer_of(sweep).against_baseline[0].verdict == "better",
            contrast.estimate(OBJECTIVE).excludes_zero,
            search.against_best[0].verdict == "worse",
            search.knobs["aflc.alpha"].verdict == "matters",
        ]

    assert not any(verdicts(images=72))  # in each of two tasks
    assert all(verdicts(images=7200))


def test_the_seeds_that_a_close_call_asks_for_usually_settle_it():
    settled = []
    for number in range(150):
        scores = np.random.default_rng(number).normal([[50], [53]], 1, (2, 13))
        (call,) = answer_of(measured(sweep_design(TWO_CELLS), scores[:, :3])).against_baseline
        if call.more_seeds:
            assert call.verdict == "no detectable difference"
            seeds = 3 + call.more_seeds
            settled.append(ttest_rel(*scores[:, :seeds]).pvalue < 0.05)
    assert len(settled) > 30 and np.mean(settled) > 0.75
    far = measured(sweep_design(TWO_CELLS), [[50, 51, 49], [51, 49, 50.1]])
    assert answer_of(far).against_baseline[0].more_seeds is None


def test_every_comparison_lists_the_defaults_that_came_with_a_setting():
    grid = {"learner.name": ["er", "der"], "defense.name": ["none", "at"]}
    stats = scored(*sweep_design({"grid": grid}), lambda s: 50, np.random.default_rng(0))
    answer, settings = answer_of(stats), [t.record.settings for t in stats.trials]
    for found in answer.against_baseline + answer.against_best:
        ours, theirs = settings[found.trial], settings[found.against]
        differing = {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
        assert found.settings == {key: ([ours.get(key)], [theirs.get(key)]) for key in differing}
    tables = tables_of(stats)
    listed = dict(tables["effects_settings"].rows)
    main_effect = listed["learner.name=der vs learner.name=er"]
    assert "train.lr 0.03 vs 0.1" in main_effect and "defense" not in main_effect
    assert "train.lr 0.03 vs 0.1" in tables["differences_settings"].rows[1][1]
    assert all("defense.name at vs none" in text for _, text in tables["costs_settings"].rows)


@pytest.mark.parametrize("defense", ["at", "trades", "fat", "lbgat", "score"])
def test_no_setting_that_only_a_defense_reads_hides_the_undefended_twin(defense):
    fixed = {"aflc.enabled": True, "lider.enabled": True}
    design = sweep_design({"fixed": fixed, "grid": {"defense.name": ["none", defense]}})
    stats = scored(*design, lambda s: 50, np.random.default_rng(0))
    assert [found.defended for found in costs(stats.trials, "val")] == stats.trials[1:]


def test_rrd_takes_the_joint_cell_at_its_own_point_of_the_grid():
    grid = {
        "learner.name": ["er", "joint"],
        "defense.name": ["none", "at"],
        "train.epochs": [1, 50],
    }
    design = sweep_design({"grid": grid})
    stats = scored(
        *design,
        lambda s: 9 + s["train.epochs"] * (s["defense.name"] == "at"),
        np.random.default_rng(0),
        0,
    )
    assert [found.rrd.mean for found in costs(stats.trials, "val") if found.rrd] == [0, 0]


def test_paired_intervals_cover_the_truth_at_their_level():
    design, covered = sweep_design({"variants": {"off": {}, "on": {"raer.enabled": True}}}), []
    for seed in range(1000):
        stats = scored(*design, lambda s: 50 + 2 * s["raer.enabled"], np.random.default_rng(seed))
        (contrast,) = comparisons.against_baseline(stats.spec, stats.trials)
        interval = contrast.estimate(OBJECTIVE)
        covered.append(interval.low < 2 < interval.high)
    assert 0.92 <= np.mean(covered) <= 0.98
    on, off = ([run.metrics[OBJECTIVE] for run in t.runs] for t in stats.trials[::-1])
    assert (interval.low, interval.high) == approx(ttest_rel(on, off).confidence_interval())


def test_a_cell_is_compared_with_the_baseline_at_its_own_point_of_the_grid():
    variants = {"er": {}, "aflc": {"aflc.enabled": True}, "sgd": {"learner.name": "sgd"}}
    design = sweep_design(
        {"variants": variants, "grid": {"buffer.size": [10, 20], "aflc.alpha": [1]}}
    )
    stats = scored(
        *design,
        lambda s: s.get("buffer.size", 5) + 9 * s["aflc.enabled"],
        np.random.default_rng(0),
        noise=0.01,
    )
    contrasts = comparisons.against_baseline(stats.spec, stats.trials)
    assert [c.estimate(OBJECTIVE).mean for c in contrasts] == approx([9, 9, -5, -15], abs=0.1)
    third = answer_of(stats).against_baseline[2]
    assert (third.name, third.verdict) == ("sgd vs er, buffer.size=10", "worse")


def test_main_effects_and_interactions_of_the_component_ablation():
    def truth(s):
        aflc = {None: 0, "zero": 4, "mean": 6}[s.get("aflc.future")]
        return 40 + aflc + s["raer.enabled"] * (1 + 2 * (aflc == 6))

    stats = scored(*sweep_design({"variants": ABLATION}), truth, np.random.default_rng(0), noise=0)
    effects = comparisons.factorial_effects(*comparisons.factorial(stats.spec, stats.trials))
    assert {c.label: c.estimate(OBJECTIVE).mean for c in effects} == approx(
        {
            "aflc future=zero vs no aflc": 4,
            "aflc future=mean vs no aflc": 7,
            "raer vs no raer": 5 / 3,
            "(aflc future=zero vs no aflc) × (raer vs no raer)": 0,
            "(aflc future=mean vs no aflc) × (raer vs no raer)": 2,
        }
    )
    assert comparisons.factorial(stats.spec, stats.trials[:-1]) == ([], {})


def test_crd_fri_and_rrd():
    """From Mi et al.'s Table I, which prints an RRD of 31.70 because it leaves out two terms."""
    table = {
        ("er", "none"): [(48.80, 92.89), (60.00, 5.00), (0.27, 0.01)],
        ("er", "at"): [(28.18, 84.49), (80.58, 10.23), (17.86, 44.30)],
        ("joint", "none"): [(91.81, 98.17), None, (0.00, 0.00)],
        ("joint", "at"): [(79.33, 94.80), None, (50.93, 74.63)],
    }
    grid = {"learner.name": ["er", "joint"], "defense.name": ["none", "at"]}
    stats = scored(*sweep_design({"grid": grid}), lambda s: 50, np.random.default_rng(0))
    for trial, figures in zip(stats.trials, table.values(), strict=True):
        for run in trial.runs:
            run.metrics = {
                f"val/{scenario}/{name}": value
                for name, pair in zip(
                    ("clean_faa", "clean_forgetting", "robust_faa"), figures, strict=True
                )
                for scenario, value in zip(("class_il", "task_il"), pair or (), strict=False)
            }
    er, joint = costs(stats.trials, "val")
    assert (er.crd.mean, er.fri.mean, er.rrd.mean) == approx((14.51, 12.905, 31.84))
    assert (joint.fri, joint.rrd) == (None, None)
    assert next(costs(stats.trials[:2], "val")).rrd is None


def test_cells_without_any_robustness_do_not_blur_the_others():
    scores = np.random.default_rng(0).normal([[50], [55], [0], [0], [0]], 0.5, (5, 3)).clip(min=20)
    stats = measured(sweep_design({"grid": {"buffer.size": [1, 2, 3, 4, 5]}}), scores, images=90)
    for trial in stats.trials[2:]:
        for run in trial.runs:
            run.metrics |= {
                OBJECTIVE: 0,
                "val/class_il/robust_faa": 0,
                "val/class_il/clean_faa": 90,
            }
    assert answer_of(stats).against_baseline[0].verdict == "better"


def test_a_limit_on_the_images_is_compared_with_all_of_them():
    variants = {"all": {}, "few": {"data.train_per_class": 10}}
    (found,) = answer_of(
        measured(sweep_design({"variants": variants}), [[1, 2, 3]] * 2)
    ).against_baseline
    assert found.settings == {"data.train_per_class": ([10], ["all"])}


def test_a_value_is_placed_against_tukeys_quantile_as_in_the_published_table():
    values = [3, 5, 4.22, 4.24, 4, 4.5, 4.22, 4.24]  # q(0.05; 5, 20) is 4.23
    assert [is_above_tukey_quantile(v, 0.05, 5, 20) for v in values] == [False, True] * 4
