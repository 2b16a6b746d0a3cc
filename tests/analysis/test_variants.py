"""The answer to a search with variants, and to one that has changed its question."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import arcl_tune
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.report.sections import answer
from arcl_tune.analysis.report.sections.variant_details import file_stem
from arcl_tune.analysis.results import Results
from arcl_tune.analysis.selection import best_trials, records_of
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.api.diagnose import runs_to_diagnose
from arcl_tune.api.evaluate import runs_to_attack
from arcl_tune.cli.summary import print_next_steps, print_study
from arcl_tune.errors import InputError
from arcl_tune.study.store.snapshot import Snapshot
from benchmarks.simulation import ALPHA, scored, search_design, stored
from tests.analysis.helpers import OBJECTIVE, at_points, measured, rows_of, sweep_design, text_of

CLEAN = "val/class_il/clean_faa"
ODD = "../<b>É"
VARIANTS = {
    "rises": {"aflc.enabled": True},
    "falls": {"aflc.enabled": True, "defense.name": "trades"},
    ODD: {},
    "poor": {"defense.name": "none"},
    "broken": {"defense.name": "fat"},
}


def truth(settings):
    """α helps one variant as much as it harms another, so a fit across the two would be flat."""
    slope = -3 if settings["defense.name"] == "trades" else 3
    level = 20 if settings["defense.name"] == "none" else 50
    return level + slope * (settings.get("aflc.alpha", 3) - 3)


@pytest.fixture(scope="module")
def search():
    file = {"variants": VARIANTS, "constraints": {CLEAN: {"min": 40}}}
    design = search_design({"aflc.alpha": [0, 2, 4, 6]}, 4, **file)
    stats = scored(*design, truth, np.random.default_rng(0), noise=0.3)
    stats.snapshot.trials[4].runs[0].end("diverged", "not finite")
    return stats


def test_each_variant_has_its_own_winner_and_its_own_curve(search):
    claims, best = answer_of(search), Results(Path(), search.snapshot).best_by_variant
    assert list(claims.variants) == list(best) == list(VARIANTS)
    for name, alpha in (("rises", 6), ("falls", 0)):
        own = claims.variants[name]
        assert own.knobs["aflc.alpha"].best == best[name]["params"]["aflc.alpha"] == alpha
        assert own.best.trial == best[name]["trial"] and own.best.params == {"aflc.alpha": alpha}
    assert (best[ODD]["trial"], best["poor"], best["broken"]) == (2, None, None)
    assert not claims.knobs and not claims.against_best and search.model(OBJECTIVE) is None
    wider = claims.widening.space["aflc.alpha"]
    assert wider.dimension.choices == list(range(-4, 11, 2)) and claims.widening.trials == 8


def test_the_page_and_the_terminal_lead_with_a_row_for_each_variant(
    search, tmp_path, capsys, blank_figures
):
    page = arcl_tune.report(stored(search, tmp_path / "s").path)
    print_study(arcl_tune.status(tmp_path / "s"))
    chosen = ["aflc.alpha=6.0", "aflc.alpha=0.0", "nothing to tune"]
    chosen += ["no feasible trial", "no finished trial"]
    rows = rows_of(page.parent / "tables/variants.csv")
    assert [row["chosen settings"] for row in rows] == chosen
    assert [row["finished trials"] for row in rows] == ["4", "4", "1", "1", "0 of 1"]
    printed = ["α = 6", "α = 0", *chosen[2:]]
    for text, settings in ((capsys.readouterr().out, chosen), (text_of(page), printed)):
        lead, _, rest = text.partition("is optimistic")
        assert all(each in lead for each in (*VARIANTS, *settings))
        assert "'arcl-tune confirm' gives the comparison" in rest
    links = re.findall('href="([^#].*?)"', page.read_text())
    assert "<b>" not in page.read_text() and all((page.parent / to).is_file() for to in links)
    assert {f"figures/knob_aflc_alpha-{name}.pdf" for name in ("rises", "falls")} <= set(links)
    assert "figures/tuning.pdf" in links
    written = json.loads(page.with_name("answer.json").read_text())
    assert written["variants"]["rises"]["knobs"]["aflc.alpha"]["verdict"] == "matters"


def test_a_confirmation_of_variants_leads_with_the_table_of_methods(
    search, tmp_path, capsys, blank_figures
):
    source = stored(search, tmp_path / "s")
    confirmed = records_of(search.snapshot, best_trials(search.snapshot, None), False, None)
    chosen = {name: each for name, each in confirmed.items() if each.number is not None}
    cells = {name: VARIANTS[name] | each.params for name, each in chosen.items()}
    study, records = sweep_design({"variants": cells, "split": "test", "seeds": [7, 8]})
    origin = {"confirms": "ab", "confirmed": confirmed}
    study.id, study.spec = "cd", study.spec.model_copy(update=origin)
    path = stored(scored(study, records, truth, np.random.default_rng(0)), tmp_path / "c").path
    page, results = arcl_tune.report(path), arcl_tune.status(path)
    print_study(results), print_next_steps(results)
    terminal, written = (
        capsys.readouterr().out,
        json.loads(page.with_name("answer.json").read_text()),
    )
    for text, table in ((terminal, "aflc.alpha=6.0"), (text_of(page), "tables/main")):
        assert text.index(table) < text.index("On fresh seeds and the test split")
        assert "poor has no winner" in text and "he winner" not in text
    assert "arcl-tune sweep" in terminal and "α = 6" in text
    assert [row["name"] for row in written["methods"]["rows"]] == ["rises", "falls", ODD]
    assert written["best"] is None and not written["search_changes"]
    of_search = answer_of(StudyStats.of(source, source.snapshot()))
    (found,) = of_search.variants["falls"].confirmations
    assert found.score.mean == results.best_by_variant["falls"]["metrics"][results.objectives[0]]


def test_evaluate_and_diagnose_take_the_best_feasible_trial_of_each_variant(search):
    best = Results(Path(), search.snapshot).best_by_variant
    winners = {best[name]["trial"] for name in ("rises", "falls", ODD)}
    for runs in (runs_to_attack(search.snapshot, 1), runs_to_diagnose(search.snapshot, None, None)):
        assert {trial.number for trial, _ in runs} == winners
    with pytest.raises(InputError, match="none meets its constraints"):
        runs_to_attack(search.snapshot.searches()["poor"], 1)


def test_the_answer_imports_no_variants_plugin():
    design = search_design({"train.lr": [0.1, 0.2]}, 2, variants={"mine": {"learner.name": "der"}})
    for values in (design[0].spec.variants["mine"], *(record.settings for record in design[1])):
        values["learner.name"] = "not_here:Learner"
    assert answer_of(measured(design, [[40] * 3, [50] * 3])).tuning["mine"].is_exhaustive


def test_any_names_give_safe_and_distinct_files():
    names = ["a_b", "A_B", "a b", "a/b", "..", "é", "è", "x" * 300, "x" * 301, file_stem("A_B")]
    stems = [file_stem(name) for name in names]
    assert stems[0] == "a_b" and len(set(stems)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9_-]{1,50}", stem) for stem in stems)


def narrowed():
    """Five trials with rising scores. The first and the best are dropped."""
    design = at_points(ALPHA, [{"aflc.alpha": float(alpha)} for alpha in range(5)])
    snapshot = measured(design, [[30 + 5 * number] * 3 for number in range(5)]).snapshot
    study, trials = snapshot.study, snapshot.trials
    study.dropped, study.trial_count = dict.fromkeys((0, 4), "it is not in the space"), 3
    return StudyStats(Snapshot(study, trials[1:4], trials[::4]))


def test_dropped_trials_are_only_counted_and_exported(tmp_path):
    results = arcl_tune.status(stored(narrowed(), tmp_path / "s").path)
    claims = answer_of(StudyStats(results.snapshot))
    assert [each.trial for each in claims.ranking] == list(results.trials.trial) == [3, 2, 1]
    assert (claims.fitted_trials, claims.trials, claims.health.runs) == (3, {"finished": 3}, 9)
    assert "no longer covers 2 trials (0 and 4)" in " ".join(answer.paragraphs(claims))
    assert {row["trial"] for row in results.rows if row["dropped"]} == {0, 4}


@pytest.mark.parametrize(("winner", "state"), [(3, None), (2, "overtaken"), (4, "dropped")])
def test_a_confirmation_says_when_its_search_has_moved_on(tmp_path, winner, state):
    stored(narrowed(), tmp_path / "s")
    study, records = sweep_design({"variants": {f"trial_{winner}": {}}, "split": "test"})
    study.id, study.spec = "cd", study.spec.model_copy(update={"confirms": "ab"})
    confirmation = scored(study, records, lambda settings: 50, np.random.default_rng(0))
    folder = stored(confirmation, tmp_path / "s-confirm")
    claims = answer_of(StudyStats.of(folder, folder.snapshot()))
    assert [(c.state, c.best) for c in claims.search_changes] == ([(state, 3)] if state else [])
    assert ("The best trial is 3." in " ".join(answer.paragraphs(claims))) == bool(state)
