"""The order of the page, and its summary in a notebook."""

import base64
import hashlib
import html
import re

import numpy as np
import pytest

import arcl_tune
from arcl_tune.analysis.answer import shared_answer
from arcl_tune.analysis.report.definitions import defined_in
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import metric_name
from arcl_tune.api.report import update_report
from arcl_tune.metrics import ATTACKS, METRICS
from benchmarks.simulation import ALPHA, scored, search_design, stored
from tests.analysis.helpers import HOSTILE, sweep_design, text_of

pytestmark = pytest.mark.usefixtures("blank_figures")


def simulated(design, truth=lambda settings: 50):
    return scored(*design, truth, np.random.default_rng(0))


def test_the_page_leads_with_the_answer_and_folds_lists_but_no_warning(tmp_path):
    design = search_design({"raer.rho": {"low": 1, "high": 11}} | ALPHA, 9, seeds=2)
    stats = simulated(design, lambda settings: 30 + 5 * settings["aflc.alpha"])
    stats.snapshot.trials[0].runs[1].end("failed", "out of memory")
    stats.snapshot.trials[1].runs[0].tasks[-1].buffer[3] = 0
    source = arcl_tune.report(stored(stats, tmp_path / "s").path).read_text()

    first = re.search("<section.*?</section>", source, re.S)[0]
    order = ["has the best", "figures/knob_aflc_alpha.pdf", "tables/main.tex", "Health:"]
    assert sorted(order, key=first.index) == order
    assert source.count("figures/knob_aflc_alpha.pdf") == 1
    contents = re.findall('<a href="#(.*?)">(.*?)</a>', source)
    assert contents == re.findall('<section id="(.*?)">\n<h2>(.*?)</h2>', source)
    assert [title for _, title in contents[:2]] == ["The answer", "What the metrics mean"]

    unfolded = re.sub("<details>.*?</details>", "", source, flags=re.S)
    for name in ("trials", "against_best", "commands", "health"):
        assert f"tables/{name}.csv" in source and f"tables/{name}.csv" not in unfolded
    assert "trial 0 on seed 1: out of memory" in unfolded
    assert "trial 1 on seed 0: The final buffer lacks 1 of the 10 classes" in unfolded

    terms = set(re.findall("<dt>(.*?)</dt>", source))
    assert {"FAA", "balanced FAA", "forgetting", "BWT"} <= terms and not {"CRD", "worst"} & terms
    (script,) = re.findall("<script>(.*?)</script>", source, re.S)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert f"script-src 'sha256-{digest}'" in source


@pytest.mark.parametrize("name", [*METRICS, *(f"{a}_faa" for a in (*ATTACKS, "worst"))])
def test_every_word_of_a_metrics_name_is_defined(name):
    label = metric_name(f"val/task_il/{name}")
    assert set(label.split()) == set(" ".join(defined_in(label)).split())


def test_a_notebook_shows_the_pages_answer_and_main_table(tmp_path):
    variants = {HOSTILE: {}, "plain": {"defense.name": "none"}}
    path = stored(simulated(sweep_design({"variants": variants})), tmp_path / "s").path
    summary, page = arcl_tune.status(path)._repr_html_(), arcl_tune.report(path).read_text()
    answer = re.search("<section.*?</section>", page, re.S)[0]
    parts = re.findall("<p>.*?</p>|<table.*?</table>", answer, re.S)
    assert parts[2].startswith("<table") and sorted(parts, key=summary.index) == parts
    assert "is complete. The study has 6 runs: 6 finished" in summary
    assert 'title="plain">ER (plain)<' in summary
    assert HOSTILE in html.unescape(summary) and "=<b>" not in summary
    (style,) = re.findall("<style>(.*?)</style>", summary, re.S)
    selectors = [each for rule in re.findall("([^{}]*){", style) for each in rule.split(",")]
    assert selectors and all(each.strip().startswith(".arcl-tune ") for each in selectors)


@pytest.mark.parametrize("trials", [0, 1])
def test_a_notebook_shows_a_study_without_a_result(trials, tmp_path):
    study, records = search_design(ALPHA, 4, seeds=1)
    stats = simulated((study, records[:trials]))
    for _, run in stats.snapshot.runs:
        run.end("failed", "<oops>")
    summary = arcl_tune.status(stored(stats, tmp_path / "s").path)._repr_html_()
    assert "is stopped" in summary and "nothing to conclude" in summary
    assert summary.count("&lt;oops&gt;") == trials and "<table" not in summary


def test_a_launch_writes_the_report_only_if_it_is_stale_or_not_whole(tmp_path, blank_figures):
    folder = stored(simulated(sweep_design({"grid": {"train.lr": [0.1, 0.2]}})), tmp_path / "study")
    trial, run = folder.snapshot().runs[0]

    def is_written_again():
        before = (folder.report / "index.html").stat().st_ino
        update_report(folder.path)
        return (folder.report / "index.html").stat().st_ino != before

    update_report(folder.path)
    assert not is_written_again()
    (folder.report / "tables" / "main.csv").unlink()
    assert is_written_again()
    (folder.run_folder(trial, run.seed) / "diagnosis.json").write_text("{")
    assert is_written_again()
    run.notes = ["A <graph> was given up."]
    folder.write_run(trial, run)
    assert is_written_again() and not is_written_again()
    page = text_of(folder.report / "index.html")
    assert "A note on trial 0 on seed 0: A <graph> was given up." in page
    arcl_tune.report(folder.path, metrics=["clean_faa"])
    assert is_written_again()


def test_the_answer_is_shared_until_a_record_changes():
    first = simulated(search_design(ALPHA, 4))
    answer = shared_answer(first)
    assert shared_answer(StudyStats(first.snapshot)) is answer
    first.ranked[0].runs[0].end("diverged")
    assert shared_answer(StudyStats(first.snapshot)).best.trial == first.ranked[1].record.number
