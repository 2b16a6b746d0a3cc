"""The wider range to type, where the best value is on an edge."""

import json
import sys

import pytest

import arcl_tune
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.report.sections.answer import paragraphs
from arcl_tune.cli.summary import print_study
from arcl_tune.config.study_file import Options, load_search
from benchmarks.simulation import SWITCHED_ON, search_design, stored
from tests.analysis.helpers import at_points, measured, text_of

STEPS = {"threat.train_steps": 10}


def best_at(edge, key, dimension, **fixed):
    """A search of the two ends of one setting, which that end wins."""
    ends = dimension if isinstance(dimension, list) else [dimension["low"], dimension["high"]]
    design = at_points(
        {key: dimension}, [{key: ends[0]}, {key: ends[-1]}], fixed=SWITCHED_ON | fixed
    )
    return measured(design, [[40, 41, 42], [50, 52, 51]][:: 1 if edge == "upper" else -1])


@pytest.mark.parametrize(
    ("edge", "key", "dimension", "fixed", "wider"),
    [
        ("upper", "aflc.alpha", {"low": 0, "high": 7}, {}, "{low: 0.0, high: 14.0}"),
        ("lower", "aflc.alpha", {"low": 0, "high": 7}, {}, "{low: -7.0, high: 7.0}"),
        ("lower", "train.lr", {"low": 0.01, "high": 0.3}, {}, "{low: 0.005, high: 0.3}"),
        (
            "lower",
            "train.lr",
            {"low": 1e-4, "high": 1, "log": True},
            {},
            "{low: 1e-05, high: 1.0, log: true}",
        ),
        (
            "upper",
            "train.epochs",
            {"low": 2, "high": 8, "log": True},
            {},
            "{low: 2, high: 32, log: true}",
        ),
        (
            "lower",
            "train.epochs",
            {"low": 2, "high": 8, "log": True},
            {},
            "{low: 1, high: 8, log: true}",
        ),
        ("lower", "train.epochs", {"low": 1, "high": 8}, {}, None),
        ("upper", "train.momentum", {"low": 0.5, "high": 0.9}, {}, "{low: 0.5, high: 0.95}"),
        (
            "upper",
            "train.momentum",
            {"low": 0.1, "high": 0.7, "step": 0.1},
            {},
            "{low: 0.1, high: 0.9, step: 0.1}",
        ),
        ("lower", "lider.w_zero", {"low": 0.1, "high": 0.5}, {}, "{low: 0.0, high: 0.5}"),
        ("lower", "lider.w_zero", [0, 0.1, 1], {}, None),
        ("upper", "lider.w_zero", [0, 0.1, 1], {}, "[0.0, 0.1, 1.0, 10.0, 100.0]"),
        ("lower", "lider.w_zero", [0.1, 0.2, 0.3], {}, "[0.0, 0.1, 0.2, 0.3]"),
        ("upper", "raer.rho", {"low": 1, "high": 8}, STEPS, "{low: 1, high: 11}"),
        ("upper", "raer.rho", [3, 6, 9], STEPS, "[3, 6, 9, 10, 11]"),
        ("upper", "raer.rho", {"low": 1, "high": 11}, STEPS, None),
        (
            "lower",
            "threat.train_steps",
            {"low": 6, "high": 12},
            {"raer.rho": 5},
            "{low: 4, high: 12}",
        ),
        (
            "lower",
            "raer.rho",
            {"low": 2, "high": 8, "log": True},
            STEPS,
            "{low: 1, high: 8, log: true}",
        ),
        ("lower", "raer.rho", {"low": 1, "high": 8, "log": True}, STEPS, None),
        ("upper", "buffer.size", [20, 50, 200], {}, None),
    ],
    ids=str,
)
def test_the_line_is_a_valid_wider_space(tmp_path, edge, key, dimension, fixed, wider):
    stats = best_at(edge, key, dimension, **fixed)
    widening = answer_of(stats).widening
    assert (widening and widening.space[key].line) == (wider and f"{key}: {wider}")
    if wider:
        file = tmp_path / "wider.yaml"
        file.write_text(f"fixed: {json.dumps(stats.spec.fixed)}\nspace:\n  {key}: {wider}\n")
        space = load_search(file, Options()).space[key]
        assert all(trial.record.params[key] in space for trial in stats.trials)


def test_two_lines_are_valid_together():
    space = {"raer.rho": {"low": 1, "high": 5}, "threat.train_steps": {"low": 7, "high": 12}}
    points = [dict(zip(space, point, strict=True)) for point in ((5, 7), (2, 9))]
    found = answer_of(measured(at_points(space, points), [[50] * 3, [40] * 3])).widening
    wider = {
        key: each.dimension.model_dump(include={"low", "high"}) for key, each in found.space.items()
    }
    assert load_search({"fixed": SWITCHED_ON, "space": space | wider}, Options()).point_count > 30


def test_the_terminal_the_page_and_the_file_show_the_line_and_the_trials(tmp_path, capsys):
    points = [{"aflc.alpha": alpha} for alpha in (0, 1, 2)]
    stats = measured(at_points({"aflc.alpha": [0, 1, 2]}, points), [[s] * 3 for s in (30, 40, 50)])
    page = arcl_tune.report(stored(stats, tmp_path / "s").path)
    print_study(arcl_tune.status(tmp_path / "s"))
    line = "aflc.alpha: [0.0, 1.0, 2.0, 3.0, 4.0]"
    for text in (capsys.readouterr().out, text_of(page)):
        assert f"  {line}" in text and "raise 'trials' (or --trials) to 5" in text
    widening = json.loads(page.with_name("answer.json").read_text())["widening"]
    assert (widening["space"]["aflc.alpha"]["line"], widening["trials"]) == (line, 5)


def test_a_value_that_is_only_near_the_end_of_a_list_is_not_on_its_edge():
    points = [{"lider.w_zero": weight} for weight in (0.0, 0.01, 1.0)]
    design = at_points({"lider.w_zero": [0, 0.01, 1]}, points)
    stats = measured(design, [[s] * 3 for s in (30, 50, 40)])
    assert stats.knobs[0].edge_of(stats.ranked[0]) is None


def test_an_added_knob_that_no_trial_has_varied_is_not_widened():
    space = {"aflc.alpha": {"low": 0, "high": 7}, "train.lr": {"low": 0.01, "high": 1}}
    points = [{"aflc.alpha": 0.0, "train.lr": rate} for rate in (0.1, 0.3, 0.5, 0.7)]
    claims = answer_of(measured(at_points(space, points), [[s] * 3 for s in (30, 50, 40, 20)]))
    assert claims.widening is None and claims.knobs["aflc.alpha"].verdict == "undecided"


@pytest.mark.parametrize(
    ("high", "best", "is_said"), [(6, 3, True), (6, 1, False), (3.3, 3, False)]
)
def test_a_wider_range_without_a_trial_in_it_is_remarked_on(high, best, is_said):
    alphas = (0.0, 1.0, 3.0)
    design = at_points(
        {"aflc.alpha": {"low": 0, "high": high}}, [{"aflc.alpha": a} for a in alphas]
    )
    claims = answer_of(measured(design, [[50 - abs(alpha - best)] * 3 for alpha in alphas]))
    assert ("has room for aflc.alpha above 3" in " ".join(paragraphs(claims))) == is_said


def test_an_unfinished_search_is_not_widened_yet():
    stats = best_at("upper", "aflc.alpha", {"low": 0, "high": 7})
    stats.snapshot.study.trial_count += 1
    assert answer_of(stats).widening is None


@pytest.mark.parametrize("key", ["learner.w_logits", "train.lr"])
def test_a_plugin_is_not_imported(key):
    study, _ = search_design({key: [0.1, 0.2, 0.3]}, 2, fixed={"learner.name": "der"})
    records = [study.new_trial(n, {key: value}) for n, value in enumerate((0.1, 0.3))]
    for values in (study.spec.fixed, *(record.settings for record in records)):
        values["learner.name"] = "not_here:Learner"
    wider = answer_of(measured((study, records), [[50] * 3, [40] * 3])).widening.space[key]
    assert 0 < wider.dimension.choices[0] < 0.1 and wider.is_checked == (key == "train.lr")
    assert "not_here" not in sys.modules
