"""A report on several studies: which rows are compared, by which test, and its files."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import arcl_tune
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.cross_study.answer import cross_study_answer
from arcl_tune.analysis.cross_study.entries import entries_of
from arcl_tune.analysis.report.cross_study.answer import paragraphs
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.spec import Bounds
from arcl_tune.errors import InputError
from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.store.attack_records import AttackRecord
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.records import now
from arcl_tune.study.store.snapshot import Snapshot, Trial
from benchmarks.simulation import ALPHA, finished_run, search_design, stored
from tests.analysis.helpers import OBJECTIVE, sweep_design
from tests.analysis.test_report import HOSTILE, rows_of, text_of
from tests.study.helpers import cli

OLD_STUDY = Path(__file__).parents[1] / "study/stored/format1/finished"
LOW, HIGH = [40, 43, 47], [50, 54, 57.5]
TRADES = {"defense.name": "trades"}


def study(design, scores, digest="aa", images=10**6, code=None):
    record, trials = design
    made = []
    for trial, row in zip(trials, scores, strict=True):
        trial.digests[DATA] = digest
        seeds = zip(record.spec.seeds, row, strict=True)
        runs = [finished_run(trial, *each, record.spec.split, images=images) for each in seeds]
        for run in runs:
            run.code = code or {}
        made.append(Trial(trial, runs))
    return Snapshot(record, made)


def sweep(*scores, fixed=None, seeds=(0, 1, 2), split="val", names=None, **how):
    """A sweep with these scores by cell and seed. Its cells differ in their learning rate."""
    names = names or [f"cell{index}" for index in range(len(scores))]
    variants = {name: {"train.lr": (1 + index) / 100} for index, name in enumerate(names)}
    content = {"variants": variants, "fixed": fixed or {}, "seeds": list(seeds), "split": split}
    return study(sweep_design(content), scores, **how)


def claims(*snapshots):
    studies = dict(zip("abcdefg", snapshots, strict=False))
    return cross_study_answer(studies, entries_of(studies))


def ends(interval):
    return interval.low, interval.high


def attack(snapshot, images, scores):
    for run, score in zip(snapshot.trials[0].runs, scores, strict=True):
        run.metrics |= {f"val/{scenario}/rays_faa": score for scenario in SCENARIOS}
        each = dict.fromkeys(SCENARIOS, score)
        counts = {"seconds": 1, "images": images, "broken": {}, "warnings": [], "environment": {}}
        run.attacks["rays"] = AttackRecord(
            finished_at=now(), pgd_faa=each, worst_faa=each, **counts
        )
    return snapshot


def test_common_seeds_are_paired_by_seed_whatever_their_order():
    later = sweep([57.5, 99, 50, 54], fixed=TRADES, seeds=[2, 9, 0, 1])
    (gap,) = claims(sweep(LOW), later).comparisons
    assert (gap.test, gap.paired_seeds, gap.verdict) == ("paired", [0, 1, 2], "better")
    assert ends(gap.difference) == approx(stats.ttest_rel(HIGH, LOW).confidence_interval())
    assert gap.settings["defense.name"] == (["trades"], ["at"])


@pytest.mark.parametrize("seeds", [[3, 4, 5], [2, 3, 4]])
def test_other_seeds_get_welchs_test(seeds):
    found = claims(sweep(LOW), sweep(HIGH, seeds=seeds))
    (gap,) = found.comparisons
    expected = stats.ttest_ind(HIGH, LOW, equal_var=False).confidence_interval()
    assert (gap.test, gap.paired_seeds) == ("unpaired", [])
    assert ends(gap.difference) == approx(expected)
    assert "Welch's unpaired test" in " ".join(paragraphs(found))


def test_one_seed_gives_a_gap_and_no_verdict():
    (gap,) = claims(sweep(LOW), sweep([90], fixed=TRADES, seeds=[1])).comparisons
    assert (gap.verdict, gap.difference.mean, gap.difference.low) == ("untested", approx(47), None)


@pytest.mark.parametrize("seeds", [[0, 1, 2], [3, 4, 5]])
def test_a_gap_of_one_image_is_never_claimed(seeds):
    ours, theirs = sweep([51] * 3, fixed=TRADES, seeds=seeds, images=20), sweep([50] * 3, images=20)
    assert claims(theirs, ours).comparisons[0].verdict == "no detectable difference"


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"split": "test"}, "split"),
        ({"digest": "bb"}, "images"),
        ({"fixed": {"data.tasks": 2}}, "tasks"),
        ({"fixed": {"data.tasks": [4, 3, 3]}}, "tasks"),
        ({"fixed": {"data.class_order": "seed"}}, "class order"),
        ({"fixed": {"threat.norm": "l2", "threat.eps": 0.15}}, "norm"),
        ({"fixed": {"threat.eps": 0.01}}, "ε and attack's step size"),
        ({"fixed": {"threat.eval_step_size": 0.02}}, "attack's step size"),
    ],
)
def test_scores_that_measure_different_things_are_not_compared(change, word):
    found = claims(sweep(LOW), sweep(HIGH, **change))
    assert not found.comparisons and [row.protocol for row in found.rows] == [1, 2]
    assert f"differs from it in the {word}." in " ".join(paragraphs(found))


def test_cells_in_two_studies_get_the_intervals_that_they_would_in_one():
    scores = np.random.default_rng(0).normal(50, 2, (4, 3)).tolist()
    whole = sweep(*scores)
    parts = [Snapshot(whole.study, trials) for trials in (whole.trials[:1], whole.trials[1:])]
    alone = [each.difference for each in answer_of(StudyStats(whole)).against_baseline]
    apart = [gap.difference for gap in claims(*parts).comparisons]
    assert np.array(list(map(ends, apart))) == approx(np.array(list(map(ends, alone))))


def test_unpaired_intervals_hold_for_all_pairs():
    scores = [[mean - 1, mean, mean + 1] for mean in (40, 42, 44, 46)]
    found = claims(sweep(*scores[:2]), sweep(*scores[2:], fixed=TRADES, seeds=[3, 4, 5]))
    expected = stats.tukey_hsd(*scores).confidence_interval()
    for gap in found.comparisons:
        place = gap.row - 1, gap.against - 1
        assert ends(gap.difference) == approx((expected.low[place], expected.high[place]))
    assert len(found.comparisons) == 4


def test_a_shared_run_is_not_compared_with_itself_and_counts_once():
    first, other = sweep(LOW), sweep(HIGH, fixed=TRADES)
    found = claims(first, sweep(LOW, names=["copy"]), other)
    assert [row.shares_runs_with for row in found.rows] == [None, 1, None]
    (gap,) = found.comparisons
    assert gap.difference == claims(first, other).comparisons[0].difference
    assert not claims(first, sweep([47, 60, 61], seeds=[2, 3, 4])).comparisons


def test_precision_and_code_are_listed_where_they_differ():
    before = sweep(LOW, code={"core/a.py": "11", "core/b.py": "22", "mine.py": "33"})
    after = sweep(HIGH, code={"core/a.py": "11", "core/b.py": "44"})
    for snapshot, precision in ((before, "float32"), (after, "bfloat16")):
        for run in snapshot.trials[0].runs:
            run.settings = run.settings | {"train.precision": precision}
    assert claims(before, after).comparisons[0].settings == {
        "train.precision": (["bfloat16"], ["float32"]),
        "code of core/b.py": (["44"], ["22"]),
    }


def test_attacks_are_compared_only_on_the_same_images():
    first, metric = attack(sweep(LOW), 20, [10, 11, 12]), "val/class_il/rays_faa"
    same, more = (attack(sweep(HIGH, fixed=TRADES), count, [20, 22, 24]) for count in (20, 50))
    for snapshot, digest in ((first, "11"), (same, "22")):
        snapshot.trials[0].runs[0].attacks["rays"].code = {"rays.py": digest}
    gap = claims(first, same).comparisons[0]
    assert gap.settings["code of rays.py in the attack rays"] == (["22"], ["11"])
    assert gap.by_metric[metric].mean == 11 and gap.attack_images == {"rays": 20}
    found = claims(first, more)
    assert metric not in found.comparisons[0].by_metric
    assert [row.attack_images for row in found.rows] == [{"rays": 20}, {"rays": 50}]


def test_a_search_gives_its_feasible_winner_and_counts_the_trials_that_it_beat():
    scores = [[60, 61, 63], [50, 52, 53], [70, 70, 72], [30, 31, 31]]
    search = study(search_design(ALPHA, 4), scores)

    def within(most):
        bounds = {"constraints": {OBJECTIVE: Bounds(max=most)}}
        spec = search.study.spec.model_copy(update=bounds)
        return Snapshot(search.study.model_copy(update={"spec": spec}), search.trials)

    baseline = [59, 60.1, 62]
    found = claims(sweep(baseline), within(65))
    winner = found.rows[1]
    assert (winner.trial, winner.best_of, winner.is_optimistic) == (0, 4, True)
    assert stats.ttest_rel(scores[0], baseline).pvalue < 0.01
    assert found.comparisons[0].verdict == "no detectable difference"
    assert "b has no feasible trial" in " ".join(paragraphs(claims(sweep(LOW), within(10))))


def test_each_variant_of_a_search_has_a_row_and_dropped_trials_have_none():
    space = {"train.lr": {"low": 0.01, "high": 1}}
    record, trials = search_design(space, 2, variants={"at": {}, "trades": TRADES})
    record.dropped = {3: "outside the range"}
    scores = [LOW, [20, 21, 23], HIGH, [70, 71, 73]]
    folder = stored(StudyStats(study((record, trials), scores)), Path("search"))
    rows = claims(folder.snapshot(), sweep(LOW)).rows
    assert [(row.cell, row.trial) for row in rows[:-1]] == [("at", 2), ("trades", 1)]


def test_large_sweeps_are_compared_by_their_best_cells_and_by_name():
    def large(best, names, **fixed):
        scores = [[20 + index + 30 * (index == best) + s for s in (0, 1, 3)] for index in range(8)]
        return sweep(*scores, names=names, fixed=fixed)

    found = claims(large(2, list("stuvwxyz")), large(5, list("klmnopqz"), **TRADES))
    assert [gap.name for gap in found.comparisons] == ["b: p vs a: u", "b: z vs a: z"]
    assert found.protocols[0].omits_pairs and found.protocols[0].leading_rows == [3, 14]


@pytest.fixture
def two(tmp_path):
    """Two stored studies of one name."""
    snapshots = {"old": sweep(LOW), "new": sweep(HIGH, fixed=TRADES)}
    return [stored(StudyStats(s), tmp_path / root / "s").path for root, s in snapshots.items()]


def contents(*folders):
    return {path: path.is_file() and path.read_bytes() for f in folders for path in f.rglob("*")}


def test_the_command_writes_the_report_and_leaves_the_studies_alone(tmp_path, blank_figures):
    ours = attack(sweep(HIGH, LOW, fixed=TRADES, names=[HOSTILE, "late"]), 20, [5, 6, 7])
    ours.trials[1].runs[0].end("failed", "<oops>")
    studies = [
        stored(StudyStats(sweep(LOW)), tmp_path / os.fsdecode(b"_caf\xe9\n")).path,
        stored(StudyStats(ours), tmp_path / HOSTILE).path,
        shutil.copytree(OLD_STUDY, tmp_path / "old"),
    ]
    before = contents(*studies)
    page = Path(cli("report", *studies, "--out", "paper").stdout.strip())
    assert contents(*studies) == before
    text, source = text_of(page), page.read_text()
    assert HOSTILE in text and "<b>" not in source and "<oops>" in text
    assert "compares 3 studies" in text and "Runs of old do not record their code" in text
    assert all((page.parent / link).is_file() for link in re.findall('href="([^#].*?)"', source))
    figures = {file.stem for file in page.parent.glob("figures/*.pdf")}
    assert figures == {"pareto_1", "scores_1", "differences_1", "task_by_task_1", "task_by_task_2"}
    rows = rows_of(page.parent / "tables/results_class_il.csv")
    assert [row["protocol"][0] for row in rows] == list("1112")
    assert (rows[1]["study"], rows[2]["note"]) == (f"'{HOSTILE}", "failed")
    assert float(rows[1]["clean FAA mean"]) == approx(1.25 * np.mean(HIGH))
    assert float(rows[1]["robust FAA sd"]) == approx(0.8 * np.std(HIGH, ddof=1))
    assert {row["images"] for row in rows_of(page.parent / "tables/attacks.csv")} == {"20"}
    answer = json.loads((page.parent / "answer.json").read_text())
    (gap,) = rows_of(page.parent / "tables/differences.csv")
    assert float(gap["gap low"]) == answer["comparisons"][0]["difference"]["low"]
    assert answer["studies"][1]["health"]["findings"] == {"failed": 1}


def test_an_earlier_report_is_replaced_and_a_users_files_stay(two, blank_figures):
    out = arcl_tune.report(two[0], out="paper").parent
    assert (out / "figures/matrices.pdf").exists()
    (out / "tables/mine.csv").write_text("mine")
    arcl_tune.report(*two, out=out)
    assert not (out / "figures/matrices.pdf").exists()
    assert not (out / "tables/commands.csv").exists()
    assert (out / "tables/mine.csv").read_text() == "mine"
    assert [row["study"] for row in rows_of(out / "tables/studies.csv")] == ["old/s", "new/s"]
    Path("index.html").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite index\.html"):
        arcl_tune.report(*two, out=".")
    assert Path("index.html").read_text() == "mine"


def test_bad_input_is_refused_before_anything_is_written(two, tmp_path):
    first, second = two
    Path("link").symlink_to(first)
    third = shutil.copytree(first, tmp_path / "tables")
    before = contents(tmp_path)
    for studies, out, message in [
        (two, None, "give --out"),
        ([first, second, "link"], "out", "given twice"),
        ([first, first.parent], "out", "not a study folder"),
        *((two, out, "into the study") for out in (second, first / "report", "link/a", third, ".")),
        (two, first / "study.json" / ".." / "x", "into the study"),
    ]:
        with pytest.raises(InputError, match=message):
            arcl_tune.report(*studies, out=out)
    assert contents(tmp_path) == before


def test_studies_without_results_get_a_page_that_says_so():
    search, cells = search_design(ALPHA, 2)[0], sweep(LOW)
    cells.trials[0].runs[0].status = "unfinished"
    snapshots = {"a": Snapshot(search, []), "b": Snapshot(search, []), "c": cells}
    paths = [stored(StudyStats(each), Path(name)).path for name, each in snapshots.items()]
    for given in (paths[:2], paths):
        text = text_of(arcl_tune.report(*given, out="out"))
        assert "b has no finished trial" in text and "Nothing is compared" in text
    assert [row["note"] for row in rows_of(Path("out/tables/results_task_il.csv"))] == [
        "unfinished"
    ]
