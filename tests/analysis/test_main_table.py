"""The main table: its form, its metrics, and which of its scores are bold."""

import re

import numpy as np
import pytest
from scipy import stats

import arcl_tune
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.cross_study.answer import cross_study_answer
from arcl_tune.analysis.cross_study.entries import entries_of
from arcl_tune.analysis.report.blocks import Best, printed
from arcl_tune.analysis.report.cross_study import scores as shared_tables
from arcl_tune.analysis.report.formats import as_files
from arcl_tune.analysis.report.sections import main_table
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.errors import InputError
from benchmarks.simulation import ALPHA, search_design, stored
from tests.analysis.helpers import at_points, measured, rows_of, sweep_design
from tests.analysis.papers import attack, confirmation, noisy
from tests.analysis.test_cross_study import study as snapshot_of
from tests.analysis.test_cross_study import sweep
from tests.study.helpers import cli

BALANCED = "class-IL balanced FAA"
HIGH, CLOSE, LOW = [50, 54, 57], [50.5, 53, 56.5], [30, 35, 36]


def main(study, *metrics):
    (table,) = main_table.blocks(study, answer_of(study), metrics)
    return table


def measured_on_test(design, scores):
    return StudyStats(snapshot_of(design, scores))


def bold(table, heading=BALANCED):
    return [isinstance(row[table.columns.index(heading)], Best) for row in table.rows]


def names(table):
    return [printed(row[0]) for row in table.rows]


def beaten(scores):
    """The rows that the best beats by Tukey's test and by a paired t test, as the manual has it."""
    (rows, seeds), best = scores.shape, scores[scores.mean(1).argmax()]

    def variance(part):
        residuals = part - part.mean(0) - part.mean(1, keepdims=True) + part.mean()
        return (residuals**2).sum() / (len(part) - 1) / (seeds - 1)

    noise = max(variance(scores), variance(scores[np.argsort(-scores.mean(1))[:4]]))
    quantile = stats.studentized_range.ppf(0.95, rows, (rows - 1) * (seeds - 1))
    is_far = best.mean() - scores.mean(1) > quantile * np.sqrt(noise / seeds)
    return [
        far and stats.ttest_rel(best, row).pvalue < 0.05
        for far, row in zip(is_far, scores, strict=True)
    ]


def test_bold_is_what_the_best_does_not_beat_in_each_columns_direction():
    study = noisy(sweep_design({"grid": {"train.epochs": list(range(1, 9))}}), noise=2)
    table, claims = main(study), answer_of(study)
    for heading, metric, sign in [
        (BALANCED, "class_il/balanced_faa", 1),
        ("task-IL robust FAA", "task_il/robust_faa", 1),
        ("class-IL clean forgetting", "class_il/clean_forgetting", -1),
    ]:
        scores = [[run.metrics[f"val/{metric}"] for run in trial.runs] for trial in study.trials]
        expected = [not each for each in beaten(sign * np.array(scores))]
        assert bold(table, heading) == expected and 1 < sum(expected) < 8
    behind = {each.trial for each in claims.against_best if each.verdict == "worse"}
    assert bold(table) == [number not in behind for number in range(8)]


def test_with_one_seed_only_the_best_is_bold_and_the_caption_says_why():
    design = sweep_design({"grid": {"train.epochs": [1, 2, 3, 4]}, "seeds": [0]})
    table = main(measured(design, [[50], [49.9], [50], [20]]))
    assert bold(table) == [True, False, True, False] and "best by chance" in table.caption


@pytest.mark.parametrize(
    ("key", "values", "titles"),
    [
        ("buffer.size", [20, 100], ["Buffer size = 20", "Buffer size = 100"]),
        ("threat.eps", ["2/255", "8/255"], ["ε = 2/255", "ε = 8/255"]),
        ("data.tasks", [2, 5], ["Tasks = 2", "Tasks = 5"]),
        ("learner.name", ["sgd", "joint"], ["No buffer", "All tasks at once"]),
    ],
)
def test_only_comparable_rows_compete(key, values, titles):
    design = sweep_design({"grid": {"defense.name": ["at", "trades"], key: values}})
    table = main(measured(design, [[10, 15, 16], LOW, [20, 24, 26], HIGH]))
    assert table.titles == dict(zip((0, 2), titles, strict=True))
    assert bold(table) == [False, True, False, True]
    assert all(name.endswith(("+AT", "+TRADES")) for name in names(table))
    alone = main(measured(sweep_design({"grid": {key: values}}), [LOW, HIGH]))
    assert not any(bold(alone)) and "Nothing is bold" in alone.caption
    assert len(set(names(alone))) == 2


def test_scores_on_other_images_have_their_own_column_and_contest():
    study = measured(sweep_design({"grid": {"train.epochs": [1, 2, 3]}}), [HIGH, LOW, [9, 14, 15]])
    for trial, images in zip(study.trials, (1000, 50, 50), strict=True):
        attack(trial, "rays", images), attack(trial, "autoattack", 50)
    usual = " ".join(main(study).columns)
    assert "RayS" in usual and "AutoAttack" not in usual
    table = main(study, "class_il/rays_faa")
    assert [[cell is None for cell in row[1:]] for row in table.rows] == [[0, 1], [1, 0], [1, 0]]
    assert bold(table, "class-IL RayS FAA (50 images)") == [False, True, False]
    assert not any(bold(table, "class-IL RayS FAA"))


def test_a_search_shows_its_best_feasible_trials_and_agrees_with_its_answer():
    bound = {"val/class_il/clean_faa": {"max": 80}}
    design = at_points(ALPHA, [{"aflc.alpha": a} for a in (-1, 2, 4, 6)], constraints=bound)
    study = measured(design, [LOW, HIGH, [70, 75, 76], CLOSE])
    table = main(study)
    assert [[printed(cell) for cell in row[:2]] for row in table.rows] == [
        ["1", "2"],
        ["3", "6"],
        ["0", "−1"],
    ]
    assert as_files(table)["csv"].splitlines()[-1].startswith("0,-1,")
    verdicts = [each.verdict for each in answer_of(study).against_best]
    assert bold(table) == [True, True, False] and verdicts == ["no detectable difference", "worse"]


def test_a_search_of_many_buffer_sizes_shows_its_ten_best_trials():
    points = [{"buffer.size": size} for size in range(10, 22)]
    design = at_points({"buffer.size": {"low": 10, "high": 500}}, points, seeds=1)
    table = main(measured(design, [[score] for score in range(30, 42)]))
    assert [row[0] for row in table.rows] == list(range(11, 1, -1))


def test_an_infeasible_pick_is_never_bold_and_sets_no_bar():
    design = confirmation(noisy(search_design(ALPHA, 3)))
    spec = design[0].spec
    name, record = list(spec.confirmed.items())[1]
    bound = {"val/class_il/clean_faa": {"min": 1}}
    spec.confirmed[name] = record.model_copy(update={"is_feasible": False, "constraints": bound})
    table = main(measured_on_test(design, [HIGH, [70, 75, 76], LOW]))
    assert bold(table) == [True, False, False] and names(table)[1].endswith("(infeasible)")


def test_the_variants_of_a_search_do_not_compete_until_they_are_confirmed():
    variants = {"my_name": {}, "ours": {"defense.name": "trades"}}
    search = noisy(search_design({"train.lr": [0.1, 0.2]}, 2, variants=variants))
    assert not any(bold(main(search))) and "optimistic" in main(search).caption
    table = main(measured_on_test(confirmation(search), [LOW, HIGH]))
    assert names(table) == ["my_name", "ours"] and bold(table) == [False, True]


def test_rows_of_several_studies_compete_within_their_protocol():
    studies = {
        "a": sweep(LOW, CLOSE, names=["Base", "Tuned"]),
        "b": sweep(HIGH, names=["Base"], fixed={"defense.name": "trades"}),
        "c": sweep([80, 85, 86], [60, 64, 66], digest="bb", names=["A", "B"]),
        "d": sweep([53], seeds=[9], names=["Once"]),
    }
    entries = entries_of(studies)
    (table,) = shared_tables.main(cross_study_answer(studies, entries), studies, entries)
    assert names(table) == ["a: Base", "Tuned", "b: Base", "Once", "A", "B"]
    assert bold(table) == [False, True, True, False, True, False]
    assert list(table.titles) == [0, 4] and "one seed cannot be tested" in table.caption


def test_methods_have_the_papers_names_and_a_variant_keeps_its_own():
    def of(**content):
        return names(main(noisy(sweep_design(content))))

    grid = {"learner.name": ["er", "derpp"], "defense.name": ["none", "at"]}
    assert of(grid=grid) == ["ER", "ER+AT", "DER++", "DER++ + AT"]
    grid = {"aflc.enabled": [False, True], "aflc.alpha": [-2]}
    assert of(grid=grid) == ["ER+AT", "ER+AT+AFLC, α = −2"]
    assert of(grid=grid, variants={"My_er": {}}) == ["My_er, no AFLC", "My_er, +AFLC, α = −2"]
    plain = {
        "without": {},
        "aflc_low": {"aflc.enabled": True, "aflc.alpha": 3.5},
        "derpp": {"learner.name": "derpp"},
        "ours": {"raer.enabled": True},
    }
    expected = ["ER+AT", "ER+AT+AFLC, α = 3.5", "DER++ + AT", "ER+AT+RAER (ours)"]
    assert of(variants=plain) == expected
    twins = {"er": {"learner.name": "er"}, "at": {"defense.name": "at"}}
    assert of(variants=twins) == ["ER+AT (er)", "ER+AT (at)"]
    assert of(grid=grid, fixed={"learner.name": "derpp"})[1].endswith("AFLC's α = −2")
    confirmed = noisy(
        confirmation(noisy(at_points(ALPHA, [{"aflc.alpha": 2}])), {"aflc.enabled": False})
    )
    assert names(main(confirmed)) == [
        "ER+AT+RAER+LiDER (baseline)",
        "ER+AT+AFLC+RAER+LiDER, AFLC's α = 2 (trial 0)",
    ]


def test_each_format_has_the_groups_the_arrows_and_the_bold():
    study = measured(sweep_design({"grid": {"defense.name": ["at", "trades"]}}), [LOW, HIGH])
    files = as_files(
        main(study, "class_il/clean_faa", "class_il/robust_faa", "task_il/clean_forgetting")
    )
    assert r" & \multicolumn{2}{c}{Class-IL} & \multicolumn{1}{c}{Task-IL} \\" in files["tex"]
    assert r"{FAA $\uparrow$} & \multicolumn{1}{c}{Forgetting $\downarrow$}" in files["tex"]
    assert r"ER+TRADES & \score{\textbf{67.1}}{$\pm$4.4}" in files["tex"]
    assert "| class-IL robust FAA ↑ | task-IL clean forgetting ↓ |" in files["md"]
    assert "| ER+AT | 42.1 ± 4.0 |" in files["md"] and "| **67.1 ± 4.4** |" in files["md"]
    assert files["csv"].splitlines()[2].startswith("defense.name=trades,67.083")


@pytest.fixture
def folders(tmp_path):
    snapshots = {"a": sweep(LOW, HIGH), "b": sweep(CLOSE, fixed={"defense.name": "trades"})}
    return [stored(StudyStats(each), tmp_path / name).path for name, each in snapshots.items()]


def test_the_user_chooses_the_main_tables_metrics(folders, blank_figures):
    def means(page, table="main"):
        first, *_ = rows_of(page.parent / f"tables/{table}.csv")
        return [heading.removesuffix(" mean") for heading in first if heading.endswith(" mean")]

    usual = means(page := arcl_tune.report(folders[0]), "results_class_il")
    assert len(means(page)) == 7 and re.search(r"<strong>53\.7 ± 3\.5</strong>", page.read_text())
    cli(
        "report",
        folders[0],
        "--metrics",
        "robust_faa, class_il/clean_aia",
        "--metrics",
        "robust_faa",
    )
    assert means(page) == ["class-IL robust FAA", "class-IL clean AIA", "task-IL robust FAA"]
    assert means(page, "results_class_il") == usual
    page = arcl_tune.report(*folders, out="both", metrics=["val/task_il/clean_bwt"])
    assert means(page) == ["task-IL clean BWT"]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["robust_fa"], "'robust_fa' is not a metric; did you mean robust_faa"),
        (["domain_il/clean_faa"], "class_il/clean_faa or task_il/clean_faa"),
        ("clean_faa,autoattack_faa", "no finished trial has autoattack_faa; run 'arcl-tune eval"),
        (["test/class_il/clean_faa"], "the scores are on the split val"),
        ([], "name at least one metric"),
    ],
)
def test_a_metric_that_is_unknown_or_unmeasured_is_refused(folders, tmp_path, metrics, message):
    for given in (folders[:1], folders):
        with pytest.raises(InputError, match=message):
            arcl_tune.report(*given, out="out", metrics=metrics)
    assert not (tmp_path / "out").exists()
