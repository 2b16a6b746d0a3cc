"""The report's files."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import arcl_tune
from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.published import published_for
from arcl_tune.analysis.report.blocks import Table
from arcl_tune.analysis.report.sections import answer, cells, contrasts, health, trials
from arcl_tune.analysis.report.sections.provenance import rerun_command
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.cli.summary import print_study
from arcl_tune.metrics import METRICS, SCENARIOS, summarise
from arcl_tune.study.store.attack_records import AttackRecord
from arcl_tune.study.store.records import now
from benchmarks.simulation import ALPHA, THREE_KNOBS, planted, scored, search_design, stored
from tests.analysis.helpers import HOSTILE, OBJECTIVE, not_drawing, rows_of, sweep_design, text_of


def simulated(design, truth=lambda settings: 50):
    return scored(*design, truth, np.random.default_rng(0))


def test_a_half_finished_search_gets_a_whole_self_contained_report(tmp_path, monkeypatch):
    monkeypatch.setattr("arcl_tune.analysis.importance.RESAMPLES", 2)
    space = ALPHA | {"lider.w_target": THREE_KNOBS["lider.w_target"]}
    stats = simulated(search_design(space, 16), planted)
    first, second, third = (trial.runs[0] for trial in stats.snapshot.trials[:3])
    first.end("diverged", "not finite"), second.end("failed", "<oops>")
    third.status = "unfinished"
    page = arcl_tune.report(stored(stats, tmp_path / "s").path)
    text, figures = text_of(page), {file.stem for file in page.parent.glob("figures/*")}
    assert "The study is unfinished" in text and "the 13 of 16 trials" in text
    assert "45 finished, 0 pruned, 1 diverged, 1 failed and 1 unfinished" in text
    assert "<oops>" in text
    assert {"knob_aflc_alpha", "pairs", "importance", "pareto", "progress", "matrices"} <= figures
    for name in figures:
        pdf = (page.parent / f"figures/{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
    sources = re.findall(r'src="(.{22})', page.read_text())
    assert sources == ["data:image/png;base64,"] * len(figures)
    assert all(
        (page.parent / link).is_file() for link in re.findall('href="([^#].*?)"', page.read_text())
    )
    rows = rows_of(page.parent / "tables/trials.csv")
    scores = [run.metrics[OBJECTIVE] for run in stats.trials[int(rows[0]["trial"])].runs]
    assert float(rows[0]["balanced FAA mean"]) == approx(np.mean(scores))
    assert float(rows[0]["balanced FAA sd"]) == approx(np.std(scores, ddof=1))
    assert [row["standing"] for row in rows[-3:]] == ["diverged", "failed", "unfinished"]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The page of a sweep with a hostile name. RayS had 20 images of one cell, and all of one."""
    variants = {HOSTILE: {}, "[at]": {"defense.name": "none"}}
    stats = simulated(sweep_design({"variants": variants, "grid": {"buffer.size": [20, 50]}}))
    for trial, images in zip(stats.trials[:2], (20, 144), strict=True):
        for run in trial.runs:
            run.metrics |= {f"val/{scenario}/rays_faa": 45.0 for scenario in SCENARIOS}
            run.attacks["rays"] = AttackRecord(
                **{"finished_at": now(), "seconds": 1, "broken": {}, "warnings": []},
                images=images,
                is_on_every_image=images == 144,
                pgd_faa=dict.fromkeys(SCENARIOS, 46.0),
                worst_faa=dict.fromkeys(SCENARIOS, 44.0),
                environment={},
            )
    folder = stored(stats, tmp_path_factory.mktemp("report") / "s")
    (folder.report / "tables").mkdir(parents=True)
    for name in ("stale.csv", "mine.csv"):
        (folder.report / "tables" / name).touch()
    (folder.report / ".files").write_text("tables/stale.csv\n../study.json")
    with not_drawing():
        return arcl_tune.report(folder.path)


def test_a_users_name_stays_text(hostile):
    assert "<b>" not in hostile.read_text() and HOSTILE in text_of(hostile)
    tables = hostile.parent / "tables"
    assert rows_of(tables / "results_class_il.csv")[0]["cell"] == f"'{HOSTILE}, buffer.size=20"
    header, _, first, *_ = (tables / "results_class_il.md").read_text().splitlines()[2:]
    assert len(re.findall(r"(?<!\\)\|", first)) == header.count("|") and r"\<b\>" in first


def test_only_the_last_reports_own_files_are_cleared_away(hostile):
    assert {"mine.csv", "stale.csv"} & {f.name for f in hostile.parent.glob("tables/*")} == {
        "mine.csv"
    }
    assert (hostile.parents[1] / "study.json").exists()


def test_a_study_without_a_result_has_a_report_that_says_so(tmp_path):
    study, _ = search_design(ALPHA, 12)
    page = arcl_tune.report(stored(simulated((study, [])), tmp_path / "s").path, out="elsewhere")
    assert page == tmp_path / "elsewhere" / "index.html"
    assert "nothing to conclude" in text_of(page) and "36 unfinished" in text_of(page)


def test_health_names_what_is_wrong():
    design = search_design({"aflc.alpha": [0, 1, 2]}, 3, design_seed=8)
    stats = simulated(design, lambda settings: 50 + 9 * settings["aflc.alpha"])
    runs = stats.snapshot.trials[0].runs
    runs[0].tasks[-1].accuracies["class_il/clean"] = [2.0, 95.0]
    runs[1].tasks[-1].buffer[3] = 0
    runs[2].environments = [{"commit": "def"}]
    *paragraphs, table = health.blocks(stats)
    assert [(row[0], row[2]) for row in table.rows] == [
        ("classes missing from the buffer", 1),
        ("collapsed to the last task", 0),
    ]
    assert "aflc.alpha is at the upper edge" in paragraphs[-2] and "abc and def" in paragraphs[-1]


def test_the_winner_is_optimistic_until_it_is_confirmed():
    stats = simulated(search_design(ALPHA, 6), planted)
    best = stats.ranked[0].record
    assert "optimistic" in answer.paragraphs(answer_of(stats))[0]
    variants = {"baseline": {}, f"trial_{best.number}": best.params | {"aflc.enabled": True}}
    design = sweep_design({"variants": variants, "split": "test", "seeds": [7, 8]})
    design[0].spec = design[0].spec.model_copy(update={"confirms": "ab"})
    confirmed = scored(*design, lambda s: 30 + 4 * s["aflc.enabled"], np.random.default_rng(0), 0)
    stats.confirmations.append(confirmed.snapshot)
    claims = answer_of(stats)
    (found,) = claims.confirmations
    assert (found.score.mean, found.against_baseline.difference.mean) == approx((34, 4))
    assert found.against_baseline.settings["aflc.enabled"] == ([True], [False])
    assert "optimistic" not in answer.paragraphs(claims)[0]
    stats.ranked[0].runs[0].code, confirmed.trials[1].runs[0].code = {"a.py": "1"}, {"a.py": "2"}
    assert "trained by other code" in answer.paragraphs(answer_of(stats))[0]
    stats.spec.seeds.append(8)  # the search has since chosen by that seed too
    assert not answer_of(stats).confirmations


def test_a_winner_that_was_chosen_early_is_said_to_be():
    study, records = sweep_design({"variants": {"trial_1": {}}, "split": "test"})
    study.spec = study.spec.model_copy(update={"confirms": "ab", "chosen_early": (2, 14)})
    opening = answer.paragraphs(answer_of(simulated((study, records))))[0]
    assert "after 2 of its 14 trials" in opening and "beforehand" not in opening


def test_the_page_the_file_and_the_terminal_give_one_answer(tmp_path, capsys, blank_figures):
    stats = simulated(search_design(ALPHA, 8, seeds=3), planted)
    for _, run in stats.snapshot.runs[:14]:
        run.tasks[-1].accuracies["class_il/clean"] = [90.0, 0.0]
    path = stored(stats, tmp_path / "s").path
    page = arcl_tune.report(path)
    written = (page.parent / "answer.json").read_text()
    print_study(arcl_tune.status(path))
    terminal, sentences = (
        capsys.readouterr().out,
        answer.paragraphs(Answer.model_validate_json(written)),
    )
    assert all(sentence in text_of(page) and sentence in terminal for sentence in sentences)
    claims = json.loads(written)
    alpha = claims["knobs"]["aflc.alpha"]
    assert alpha["verdict"] == "matters" and alpha["span"] == approx(np.ptp(alpha["means"]))
    assert len(alpha["values"]) == len(alpha["means"]) and f"by {alpha['span']:.1f}" in terminal
    assert claims["health"]["findings"] == {"did not learn the last task": 14}
    assert "“did not learn the last task” in 14" in terminal
    for row in rows_of(page.parent / "tables/against_best.csv"):
        assert (row["standing"] == "behind") == (float(row["gap high"]) < 0)


@pytest.mark.parametrize(
    ("change", "is_published"),
    [
        ({}, True),
        ({"fixed": {"train.precision": "bfloat16"}}, True),
        ({"fixed": {"train.epochs": 49}}, False),
        ({"fixed": {"data.eval_per_class": 100}}, False),
        ({"fixed": {"data.class_order": "seed"}}, False),
        ({"fixed": {"lider.enabled": True}}, False),
        ({"split": "val"}, False),
        ({"preset": "quick"}, False),
    ],
    ids=str,
)
def test_a_published_figure_stands_only_beside_the_published_protocol(change, is_published):
    study = {"preset": "cifar10", "split": "test", "grid": {"defense.name": ["trades"]}}
    stats = simulated(sweep_design(study | change))
    tables = {block.name: block for block in cells.blocks(stats)}
    assert ("published" in tables) == is_published
    if is_published:
        assert published_for(stats.trials[0]).metrics["test/class_il/autoattack_faa"] == 15.53
        assert tables["published"].rows[0][3:] == [22.42, "Mi et al. Table II"]


def test_mean_peak_accuracy_stands_beside_the_published_figures():
    study = {"preset": "cifar10", "split": "test", "grid": {"defense.name": ["at"]}}
    stats = simulated(sweep_design(study))
    matrix = [[90], [60, 80], [50, 85, 70], [40, 50, 60, 95], [10, 20, 30, 40, 65]]
    for run in stats.trials[0].runs:
        run.metrics = summarise(dict.fromkeys(run.matrices, matrix), "test")
    (table,) = (block for block in cells.blocks(stats) if block.name == "published")
    rows = {row[1]: row for row in table.rows}
    _, _, here, published, _ = rows["class-IL clean mean peak accuracy"]
    assert here.mean == approx(np.mean([90, 85, 70, 95, 65]))
    assert published == approx(92.6, abs=0.05)


def test_an_attack_on_fewer_images_never_stands_in_the_row_of_robust_faa(hostile):
    tables = hostile.parent / "tables"
    few, every, *_ = rows_of(tables / "results_class_il.csv")
    assert (few["RayS FAA mean"], every["RayS FAA mean"]) == ("", "45.0")
    row, _ = rows_of(tables / "attacks.csv")
    name, *rest = row.values()
    assert name.endswith("buffer.size=20")
    assert rest == ["class-IL RayS", "20", "46.0", "45.0", "0.0", "44.0"]


def test_the_command_that_reruns_a_trial_states_the_defaults_that_have_changed_since():
    stats = simulated(sweep_design({"grid": {"aflc.enabled": [True]}}))
    (trial,) = stats.trials
    assert "aflc.alpha" not in rerun_command(stats, trial)
    trial.record.settings["aflc.alpha"] = 3.5
    assert "--set aflc.alpha=3.5" in rerun_command(stats, trial)


def test_a_range_of_tied_values_leaves_out_a_trial_between_them_that_is_behind():
    study, _ = search_design(ALPHA, 5)
    records = [study.new_trial(n, {"aflc.alpha": a}) for n, a in enumerate((0, 1, 2, 4, 7))]
    stats = simulated((study, records), lambda s: 50 - 30 * (s["aflc.alpha"] == 4))
    assert "aflc.alpha from 0 to 2, or 7." in " ".join(answer.paragraphs(answer_of(stats)))


def test_a_confirmation_is_led_by_its_winner_whatever_the_test_scores_are():
    sizes = {"baseline": 10, "trial_3": 20, "trial_1": 30}
    variants = {name: {"buffer.size": size} for name, size in sizes.items()}
    study, records = sweep_design({"variants": variants, "split": "test"})
    study.spec = study.spec.model_copy(update={"confirms": "ab"})
    claims = answer_of(simulated((study, records), lambda s: 20 + s["buffer.size"]))
    assert claims.best.name == "trial_3" and "The winner, trial_3," in answer.paragraphs(claims)[0]
    assert {c.name: c.verdict for c in claims.against_best} == {
        "baseline": "worse",
        "trial_1": "better",
    }


def test_a_new_metric_gets_a_column_without_a_change_to_the_report(monkeypatch):
    monkeypatch.setitem(METRICS, "clean_again", replace(METRICS["clean_learning"], label="AIA"))
    sweep = simulated(sweep_design({"grid": {"buffer.size": [20]}}))
    search = simulated(search_design(ALPHA, 1))
    first, *_ = cells.blocks(sweep)
    *_, ranking = trials.blocks(search, answer_of(search))
    assert first.columns[-1] == ranking.columns[-2] == "AIA"
    assert first.rows[0][-1] == first.rows[0][-2] and first.rows[0][-1].mean > 0
    assert ranking.rows[0][-2] == ranking.rows[0][-3] and ranking.rows[0][-2].mean > 0


def test_the_baseline_follows_the_files_present_order(tmp_path):
    stats = simulated(sweep_design({"variants": {"at": {}, "trades": {"defense.name": "trades"}}}))
    folder, study, names = stored(stats, tmp_path / "s"), stats.snapshot.study, []
    for _ in range(2):
        names += [answer_of(StudyStats.of(folder, folder.snapshot())).against_baseline[0].name]
        reordered = dict(reversed(study.spec.variants.items()))
        study.spec = study.spec.model_copy(update={"variants": reordered})
        folder.write_study(study)
    assert names == ["trades vs at", "at vs trades"]


def test_the_summary_of_a_single_run_needs_no_statistics():
    code = "import sys, arcl_tune.cli.summary; print(*sys.modules)"
    root = Path(__file__).parents[2]
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root).split()
    assert not {"scipy", "sklearn", "pandas", "torch"} & set(modules)


@pytest.mark.parametrize(("images", "ending"), [(20, " (20 images)"), (144, "")])
def test_a_difference_under_autoattack_says_if_it_had_fewer_images(images, ending):
    stats = simulated(sweep_design({"grid": {"buffer.size": [20, 50]}}))
    for run in (run for trial in stats.trials for run in trial.runs):
        run.metrics |= {f"val/{scenario}/autoattack_faa": 45.0 for scenario in SCENARIOS}
        run.attacks["autoattack"] = AttackRecord(
            **{"finished_at": now(), "seconds": 1, "broken": {}, "warnings": []},
            **{"pgd_faa": {}, "environment": {}},
            images=images,
            is_on_every_image=images == 144,
        )
    table = next(block for block in contrasts.blocks(stats) if isinstance(block, Table))
    assert table.columns[-2:] == ["class-IL robust forgetting", f"class-IL AutoAttack FAA{ending}"]
