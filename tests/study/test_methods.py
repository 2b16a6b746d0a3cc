"""Confirming a search with variants, or a pick, on runs whose scores are planted."""

import csv
import io
import itertools
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import arcl_tune
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.choices import cell_of, choices_of, leading_cells
from arcl_tune.analysis.cross_study.answer import cross_study_answer
from arcl_tune.analysis.cross_study.entries import entries_of
from arcl_tune.analysis.methods import methods_of
from arcl_tune.analysis.report import formats
from arcl_tune.analysis.report.cross_study import scores as shared_tables
from arcl_tune.analysis.report.sections import answer, cells, choices, methods, tuning
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.cli.summary import print_evaluation
from arcl_tune.config.study_file import Options, load_search, load_sweep, load_train
from arcl_tune.errors import InputError
from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.confirm.sweep import confirming_study
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.store.attack_records import AttackRecord
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import claimed
from arcl_tune.study.store.records import now
from benchmarks.simulation import finished_run
from tests.study.helpers import SMALL, cli

CLEAN = "val/class_il/clean_faa"
PLAIN = {"name": "s", "fixed": SMALL, "space": {"train.lr": {"low": 0.01, "high": 0.5}}}
SEARCH = PLAIN | {
    "variants": {"at": {}, "trades": {"defense.name": "trades"}, "aflc": {"aflc.enabled": True}},
    "space": PLAIN["space"] | {"defense.beta": [1, 6]},
    "trials": 3,
}
RATES = (0.1, 0.3, 0.2)
TRIALS = [  # 0 to 2, 3 to 5 and 6 to 8
    *(("at", {"train.lr": rate}) for rate in RATES),
    *(("trades", {"train.lr": rate, "defense.beta": 6.0}) for rate in RATES),
    *(("aflc", {"train.lr": rate}) for rate in RATES),
]


def planted(settings, split, seed):
    """A higher rate is better on the validation split, and worse on the test split."""
    method = 1 if settings["defense.name"] == "trades" else 20 * settings["aflc.enabled"]
    slope = 20 if split == "val" else -20
    return 30 + method + slope * settings["train.lr"] + np.sin(seed * (1 + method))


def finish(folder):
    """Give every unfinished run its planted score, and return how many there were."""
    left = [(trial, run) for trial, run in folder.snapshot().distinct_runs if not run.is_settled]
    for trial, run in left:
        score = planted(trial.settings, run.split, run.seed)
        folder.write_run(trial, finished_run(trial, run.seed, score, run.split))
    return len(left)


def searched(study=SEARCH, points=TRIALS):
    """Open the search, or change it, and add these trials."""
    spec = load_search(study, Options())
    folder = StudyFolder(spec.name)
    with claimed(folder):
        open_study(folder, spec, load_inputs(spec))
        for number, (variant, point) in enumerate(points, start=len(folder.read_trials())):
            params = spec.variants.get(variant, {}) | point
            folder.write_trial(folder.read_study().new_trial(number, params, variant))
    finish(folder)
    return folder


def plain(rates=RATES, **file):
    return searched(PLAIN | {"trials": 3} | file, [(None, {"train.lr": rate}) for rate in rates])


@pytest.fixture(autouse=True)
def trainings():
    """The number of runs that each confirmation has trained."""
    counts = []
    with (
        mock.patch("arcl_tune.api.launch.run_on_ray") as run_on_ray,
        mock.patch("arcl_tune.api.launch.mirrored"),
    ):
        run_on_ray.side_effect = lambda it, _: counts.append(finish(StudyFolder(it.study_path)))
        yield counts


def confirm(**options):
    return arcl_tune.confirm("s", progress=False, report=False, **options).snapshot


def rates(snapshot):
    return {trial.record.variant: trial.record.settings["train.lr"] for trial in snapshot.trials}


def claims(snapshot):
    return methods_of(StudyStats(snapshot))


def said(snapshot):
    return " ".join(methods.paragraphs(claims(snapshot)))


def rows_by(key, found):
    return {row[key]: row for row in csv.DictReader(io.StringIO(formats.as_files(found)["csv"]))}


def table(snapshot):
    return rows_by("method", methods.table(claims(snapshot)))


def caption(snapshot):
    return methods.table(claims(snapshot)).caption


def own_results(snapshot):
    return rows_by("cell", next(cells.blocks(StudyStats(snapshot))))


def shared(snapshot):
    """The tables that a report on several studies has of this one."""
    entries = entries_of(studies := {"c": snapshot})
    return {t.name: t for t in shared_tables.blocks(cross_study_answer(studies, entries), entries)}


def attacked(*attacks_by_cell):
    """The confirmation, after attacks on every image. Each attack costs a point."""
    folder = StudyFolder("s-confirm")
    for cell, attacks in zip(folder.snapshot().trials, attacks_by_cell, strict=True):
        worst = dict.fromkeys(SCENARIOS, 20.0 - len(attacks))
        rest = {"seconds": 1, "images": 50, "broken": {}, "warnings": [], "environment": {}}
        done = AttackRecord(
            finished_at=now(), is_on_every_image=True, pgd_faa=worst, worst_faa=worst, **rest
        )
        for run in cell.runs:
            run.attacks = dict.fromkeys(attacks, done)
            run.metrics |= {
                f"test/{s}/{a}_faa": worst[s] for s in worst for a in (*attacks, "worst")
            }
            folder.write_run(cell.record, run)
    return folder.snapshot()


def best_yaml():
    return Path("s-confirm/best.yaml").read_text()


def test_the_table_has_each_variants_validation_winner_and_needs_no_search():
    search = searched()
    confirm()
    shutil.rmtree(search.path)
    snapshot = StudyFolder(shutil.move("s-confirm", "elsewhere")).snapshot()
    assert rates(snapshot) == {"at": 0.3, "trades": 0.3, "aflc": 0.3}
    by_seed = {
        cell.record.variant: np.array([planted(cell.record.settings, "test", s) for s in (3, 4, 5)])
        for cell in snapshot.trials
    }
    rows = table(snapshot)
    assert list(rows) == ["at", "trades", "aflc"]
    assert rows["trades"]["chosen settings"] == "train.lr=0.3, defense.beta=6.0"
    for name, row in rows.items():
        assert (row["tuning trials"], row["tuning runs"]) == ("3", "9")
        assert float(row["clean FAA mean"]) == approx(1.25 * by_seed[name].mean())
        assert float(row["robust FAA sd"]) == approx(0.8 * by_seed[name].std(ddof=1))

    scores = np.array(list(by_seed.values()))
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    tukey = stats.studentized_range.ppf(0.95, 3, 4) * np.sqrt((residuals**2).sum() / 4 / 3)
    pairs = claims(snapshot).pairs
    assert [(p.second, p.first) for p in pairs] == list(itertools.combinations(rows, 2))
    assert [p.verdict for p in pairs] == ["no detectable difference", "better", "better"]
    for pair in pairs:
        ours, theirs = by_seed[pair.first], by_seed[pair.second]
        gap, own = (ours - theirs).mean(), stats.ttest_rel(ours, theirs).confidence_interval()
        found = pair.differences["test/class_il/balanced_faa"]
        assert (found.mean, found.high) == approx((gap, max(own.high, gap + tukey)))
    assert pairs[0].settings["defense.name"] == (["trades"], ["at"])
    assert "aflc beats at by" in said(snapshot) and "with 3 trials" in said(snapshot)

    _, curves = tuning.blocks(snapshot)
    on_val = [np.mean([30 + 20 * rate + np.sin(seed) for seed in range(3)]) for rate in RATES]
    assert [row[1] for row in curves.rows] == approx(np.maximum.accumulate(on_val))


def test_worst_cases_over_different_attacks_never_share_a_column(capsys):
    searched()
    confirm()
    alike = attacked(["rays"], ["rays"], ["rays"])
    assert table(alike)["aflc"]["worst FAA mean"] == "19.0"
    assert "Worst FAA is the worst case over PGD-20 and RayS." in caption(alike)
    snapshot = attacked(["rays"], ["rays", "autoattack"], ["rays"])
    for rows in (table(snapshot), own_results(snapshot)):
        few = [row["worst FAA over PGD-20 and RayS mean"] for row in rows.values()]
        more = [row["worst FAA over PGD-20, AutoAttack and RayS mean"] for row in rows.values()]
        assert (few, more) == (["19.0", "", "19.0"], ["", "18.0", ""])
    others = {row[4]: row[-1] for row in shared(snapshot)["attacks"].rows if "RayS" in row[5]}
    assert others == {"at": "", "trades": "AutoAttack", "aflc": ""}
    print_evaluation(results := arcl_tune.status("s-confirm"))
    assert "The worst case also covers autoattack for trial 1." in capsys.readouterr().out
    assert results.trials["autoattack_images"].fillna(0).tolist() == [0, 50, 0]


def test_test_scores_never_choose_the_best_result():
    plain(constraints={CLEAN: {"max": 44}})  # trial 2 wins, and 1 is infeasible
    confirm(baseline={"train.lr": 0.02})
    results = arcl_tune.status("s-confirm")
    assert results.trials["test/class_il/clean_faa"].is_monotonic_increasing
    assert results.trials["variant"].tolist() == ["trial_2", "trial_0", "baseline"]
    assert results.best["variant"] == "trial_2" and results.pareto_front == [results.best]
    for pick, best in ((1, "trial_2"), (0, "trial_0")):
        assert arcl_tune.confirm("s", trials=[pick], name=f"p{pick}", report=False).ranked
        confirm(name=f"p{pick}", top=1)
        confirm(name=f"p{pick}", trials=[pick])
        assert arcl_tune.status(f"p{pick}").best["variant"] == best
    assert arcl_tune.status("p1").trials["feasible"].tolist() == [False, True]
    assert next(iter(own_results(StudyFolder("p1").snapshot()))) == "trial_1 (infeasible, picked)"


def test_a_table_of_methods_has_no_best_and_its_command_succeeds():
    searched()
    with (
        mock.patch("arcl_tune.api.launch._try_to_report"),
        mock.patch("arcl_tune.api.confirm.publish_report"),
    ):
        done = cli("confirm", "s", "--top", 2)
    assert done.exit_code == 0 and "arcl-tune evaluate s-confirm" in done.output
    results = arcl_tune.status("s-confirm")
    winners = {name: best["params"]["train.lr"] for name, best in results.best_by_variant.items()}
    assert results.best is None and winners == dict.fromkeys(SEARCH["variants"], 0.3)


def test_the_budgets_mention_the_trials_of_a_removed_variant():
    searched()
    searched(SEARCH | {"variants": {n: SEARCH["variants"][n] for n in ("at", "trades")}}, [])
    assert "The budgets leave out 3 dropped trials" in said(confirm())


def test_best_yaml_repeats_every_method():
    searched()
    snapshot = confirm(top=2)
    again = load_sweep("s-confirm/best.yaml", Options())
    cells = {cell.record.variant: cell.record.settings for cell in snapshot.trials}
    assert list(cells) == ["at", "trial_2", "trades", "trial_5", "aflc", "trial_8"]
    assert {name: again.resolve(own) for name, own in again.variants.items()} == {
        name: cells[name] for name in SEARCH["variants"]
    }
    assert [cell.record.variant for cell in leading_cells(snapshot, 1)] == list(SEARCH["variants"])
    assert list(table(snapshot))[:2] == ["at", "at (trial 2)"]


def test_a_new_winner_takes_its_methods_name_and_no_run_is_lost(trainings):
    searched()
    first = confirm()
    wider = SEARCH | {"space": SEARCH["space"] | {"train.lr": {"low": 0.15, "high": 1}}}
    searched(wider, [("at", {"train.lr": 0.8})])
    snapshot = confirm()
    assert rates(snapshot) == {"at": 0.8, "trades": 0.3, "aflc": 0.3} and trainings == [9, 3]
    assert [trial.runs for trial in snapshot.dropped] == [first.trials[0].runs]
    assert cell_of(snapshot, 1) is None and cell_of(snapshot, 9).record.variant == "at"
    budgets = [(row["tuning trials"], row["tuning runs"]) for row in table(snapshot).values()]
    assert budgets == [("4", "12"), ("3", "9"), ("3", "9")]
    assert table(snapshot)["at"]["among the trials"] == "1 dropped"
    for remark in ("budgets are unequal", "Other settings of at were", "search was unfinished"):
        assert remark in said(snapshot)
    text = " ".join(answer.paragraphs(answer_of(StudyStats(snapshot))))
    assert "1 earlier cell of this confirmation: at, with train.lr=0.3." in text

    snapshot = confirm(trials=[1])
    assert rates(snapshot) == {"at": 0.8, "trial_1": 0.3, "trades": 0.3, "aflc": 0.3}
    assert trainings == [9, 3] and "at (trial 1) is a pick, and not the winner" in said(snapshot)


def test_a_former_winner_is_not_kept_under_its_methods_name_beside_a_pick():
    searched()
    confirm()
    searched(SEARCH | {"trials": 4}, [("at", {"train.lr": 0.4})])
    snapshot = confirm(trials=[3])
    assert rates(snapshot) == {"trial_3": 0.1, "trades": 0.3, "aflc": 0.3}
    assert "The table lacks the best trial of at." in said(snapshot)


def test_infeasible_trials_never_win_and_a_method_without_a_winner_is_named(caplog):
    # Clean FAA is 1.25 times the planted score. On validation at has 40.7, 45.7 and 43.2.
    searched(SEARCH | {"constraints": {CLEAN: {"min": 40, "max": 44}}})
    snapshot = confirm()
    assert rates(snapshot) == {"at": 0.2, "trades": 0.2}
    rows, absent = table(snapshot), "aflc has no winner, because none of its finished trials meets"
    assert (rows["aflc"]["note"], rows["aflc"]["among the trials"]) == ("no winner", "3 infeasible")
    assert absent in said(snapshot) and absent in caplog.text and "aflc has no" in best_yaml()
    assert claims(snapshot).tuning["aflc"].best_so_far == [None] * 3
    assert max(claims(snapshot).tuning["at"].best_so_far) < 44 / 1.25
    (missed,) = claims(snapshot).rows[0].missed_constraints
    assert missed.mean == approx(float(rows["at"]["clean FAA mean"])) and missed.mean < 40
    assert "at misses a constraint on the test split" in said(snapshot)
    assert "trials with class-IL clean FAA at least 40 and at most 44." in caption(snapshot)
    assert "aflc of c has no feasible trial" in shared(snapshot)["results_class_il"].caption
    rows = rows_by("cell", shared(confirm(trials=[6]))["results_class_il"])
    assert rows["aflc (trial 6)"]["note"].startswith("infeasible; picked")


def test_without_a_feasible_trial_only_a_pick_is_confirmed():
    plain(constraints={CLEAN: {"min": 90}})
    with pytest.raises(InputError, match=r"no trial of s is feasible \(.*at least 90\).*--trial"):
        confirm()
    found = choices_of(confirm(trials=[1]))
    assert "picked with --trial" in choices.origin(found[0], None)
    assert "misses the search's constraints" in next(choices.caveats(found))
    assert "picked with --trial. It misses the search's constraints" in best_yaml()


def test_variants_may_have_the_names_that_a_confirmation_gives():
    variants = {"baseline": {}, "trial_0": {"aflc.enabled": True}}
    points = [(name, {"train.lr": rate}) for name in variants for rate in (0.1, 0.3)]
    searched(PLAIN | {"variants": variants, "trials": 2}, points)
    confirm()
    snapshot = confirm(trials=[0])
    assert rates(snapshot) == {"baseline": 0.3, "trial_0'": 0.1, "trial_0": 0.3}
    assert [cell_of(snapshot, n).record.variant for n in (0, 1)] == ["trial_0'", "baseline"]
    assert list(table(snapshot)) == ["baseline", "baseline (trial 0)", "trial_0"]


def test_a_pick_leads_and_is_never_called_the_winner(trainings):
    plain()
    snapshot = confirm(trials=[2, 0, 2], baseline={"buffer.size": 50})
    assert rates(snapshot) == {"baseline": 0.2, "trial_2": 0.2, "trial_0": 0.1}
    assert load_train("s-confirm/best.yaml", Options()).fixed["train.lr"] == 0.2
    assert "Trial 2 of the search, picked with --trial." in best_yaml()
    assert "winner" not in choices.origin(choices_of(snapshot)[0], None)
    assert [each.rank for each in choices_of(snapshot)] == [2, 3]


def test_a_pick_that_the_search_has_dropped_leaves_the_confirmation_but_keeps_its_runs(trainings):
    plain()
    first = confirm(trials=[0, 2])
    plain([], space={"train.lr": {"low": 0.15, "high": 0.5}}, trials=2)
    with pytest.raises(InputError, match="no longer covers trial 0"):
        confirm(trials=[0])
    snapshot = confirm(top=1)
    assert list(snapshot.study.spec.variants) == ["trial_1", "trial_2"] and trainings == [6, 3]
    assert [trial.runs for trial in snapshot.dropped] == [first.trials[0].runs]
    assert [(each.rank, each.is_picked) for each in choices_of(snapshot)] == [(1, False), (2, True)]


def test_a_baseline_keeps_a_fixed_value_that_the_search_now_varies(trainings):
    plain(fixed=SMALL | {"buffer.size": 50})
    first = confirm(top=1, from_defaults=True)
    plain([], space=PLAIN["space"] | {"buffer.size": [20, 50]})
    again = confirm(top=1)
    assert [t.runs for t in again.trials] == [t.runs for t in first.trials] and trainings == [6]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"baseline": {"buffer.size": 50}}, "add the baseline to its file as a variant"),
        ({"from_defaults": True, "trials": [1]}, "add the baseline to its file as a variant"),
        ({"overrides": {"defense.name": "fat"}}, "--set: defense.name: s varies .* add a variant"),
        ({"trials": [1], "top": 1}, "--top and --trial both choose"),
        ({"trials": [9]}, "s has no trial 9"),
        ({"trials": ["first"]}, "--trial"),
        ({"trials": [8]}, "trial 8 of s has not finished on every seed"),
    ],
)
def test_requests_without_a_meaning_are_refused(options, cause):
    search = searched()
    search.run_file(search.read_trial(8), 1).unlink()
    with pytest.raises(InputError, match=cause):
        confirm(**options)
    assert not Path("s-confirm").exists()


def test_set_and_preset_reach_every_method():
    searched()
    snapshot = confirm(overrides={"train.epochs": 7})
    assert [cell.record.settings["train.epochs"] for cell in snapshot.trials] == [7, 7, 7]
    assert f"PGD-20 with ε = {SMALL['threat.eps']}." in caption(snapshot)
    remark = f"tuned with train.epochs={SMALL['train.epochs']}, but retrained with train.epochs=7."
    assert remark in caption(snapshot) and remark in said(snapshot)
    search, records = StudyFolder("s").snapshot(), snapshot.study.spec.confirmed
    elsewhere = confirming_study(search, records, None, Options("cifar10", name="c"))
    cells = elsewhere.branch_settings()
    found = [(v["data.name"], v["train.lr"], v["defense.name"]) for v in cells]
    assert found == [("cifar10", 0.3, defense) for defense in ("at", "trades", "at")]
