"""Infeasible trials are shown and never win."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import arcl_tune
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.report.sections import answer, trials
from arcl_tune.analysis.results import Results
from arcl_tune.cli.summary import print_next_steps, print_study
from benchmarks.simulation import ALPHA, scored, search_design, stored
from tests.analysis.helpers import at_points, measured, rows_of, text_of

CLEAN, ROBUST = "val/class_il/clean_faa", "val/class_il/robust_faa"


def trade_off(least_clean, space=ALPHA, points=None, **file):
    """Trial α has a clean FAA of 60 − 2α and a robust FAA of 20 + 3α."""
    file = {"objective": ROBUST, "constraints": {CLEAN: {"min": least_clean}}} | file
    design = at_points(space, points or [{"aflc.alpha": alpha} for alpha in range(8)], **file)

    def both(settings):
        return 60 - 2 * settings["aflc.alpha"], 20 + 3 * settings["aflc.alpha"]

    return scored(
        *design,
        lambda settings: np.sqrt(np.prod(both(settings))),
        np.random.default_rng(0),
        noise=0.01,
        clean_factor=lambda settings: np.sqrt(np.divide(*both(settings))),
    )


def test_the_winner_is_the_best_trial_that_meets_the_constraint():
    stats = trade_off(53)
    results, claims = Results(Path(), stats.snapshot), answer_of(stats)
    assert results.best["trial"] == claims.best.trial == 3
    assert [each["trial"] for each in results.pareto_front] == claims.tied_values["aflc.alpha"]
    assert list(results.trials.trial) == [3, 2, 1, 0, 4, 5, 6, 7]
    assert list(results.trials.feasible) == [True] * 4 + [False] * 4
    assert {each.trial for each in claims.against_best} == {0, 1, 2}
    alpha = claims.knobs["aflc.alpha"]
    assert (alpha.best, alpha.edge, claims.widening) == (3, None, None)
    assert alpha.span == approx(21, abs=0.2)  # the curve goes through the infeasible trials too
    assert [row[-1] for row in trials.table(stats, claims).rows[4:]] == ["infeasible"] * 4


def test_no_front_and_no_buffer_size_is_led_by_an_infeasible_trial(tmp_path, capsys):
    points = [{"aflc.alpha": a, "buffer.size": b} for a, b in ((1, 20), (6, 20), (7, 50), (2, 99))]
    stats = trade_off(53, ALPHA | {"buffer.size": [20, 50, 99]}, points, objective=[ROBUST, CLEAN])
    results, claims = arcl_tune.status(stored(stats, tmp_path / "s").path), answer_of(stats)
    assert [each["trial"] for each in results.pareto_front] == claims.pareto_front == [3, 0]
    print_study(results)
    table = capsys.readouterr().out.partition("at each buffer size")[2].partition("Scores are")[0]
    assert "alpha=1" in table and "alpha=2" in table and table.count("alpha") == 2


def test_without_a_feasible_trial_the_answer_names_the_nearest(tmp_path, capsys):
    results = arcl_tune.status(stored(trade_off(70), tmp_path / "s").path)
    assert results.best is None and results.pareto_front == []
    page = arcl_tune.report(results.path)
    print_study(results), print_next_steps(results)
    terminal, claims = (
        capsys.readouterr().out,
        json.loads(page.with_name("answer.json").read_text()),
    )
    for text in (terminal, text_of(page)):
        assert "No trial is feasible" in text and "The nearest is trial 0," in text
        assert "by 10.0 points" in text and "arcl-tune confirm" not in text
    assert claims["best"] is None and claims["knobs"]["aflc.alpha"]["best"] is None
    assert claims["infeasible"][0]["constraints"][0]["margin"] == approx(-10, abs=0.1)
    assert {row["standing"] for row in rows_of(page.parent / "tables/trials.csv")} == {"infeasible"}


@pytest.mark.parametrize(("least", "is_close"), [(47, True), (46.8, False)])
def test_a_bound_that_is_met_by_less_than_seed_noise_is_said_to_be(least, is_close):
    # Clean FAA is 48.75, 50 and 51.25, so its mean has a 95% margin of 4.303 × 1.25 / √3 = 3.1.
    design = search_design(ALPHA, 2, constraints={CLEAN: {"min": least}})
    claims = answer_of(measured(design, [[39, 40, 41], [10, 11, 12]]))
    assert claims.best.constraints[0].is_close == is_close
    assert ("only just feasible" in " ".join(answer.paragraphs(claims))) == is_close
