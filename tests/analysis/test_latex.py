"""Every table that a report writes compiles, fits a paper's page, and loses no number."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

import arcl_tune
from arcl_tune.analysis.estimates import Interval, Spread
from arcl_tune.analysis.report.blocks import Table
from arcl_tune.analysis.report.formats import as_files
from arcl_tune.study.store.diagnosis import DIAGNOSIS_FILE, Diagnosis, Guessing, Hessian
from arcl_tune.study.store.files import write_atomically
from benchmarks.simulation import search_design, stored
from tests.analysis.helpers import sweep_design
from tests.analysis.papers import PAGES, attack, complaints, confirmation, noisy, paper

SHIPPED = sorted((Path(__file__).parents[2] / "search_spaces").glob("*.yaml"))
OLD_STUDY = Path(__file__).parents[1] / "study/stored/format1/finished"
HOSTILE = r"=<b>$\frac{α_1$ & 50% |[x]*~^# 方法 é ą →≤≥≈·†‡ℓ²₂"
LONG = "my_lab.continual.robust_methods.version_2:AdaptivelyWeightedBoundaryDistillation"
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def shipped_study(file):
    content = yaml.safe_load(file.read_text())
    if "space" not in content:
        return noisy(sweep_design(content))
    space, trials, _ = map(content.pop, ("space", "trials", "seeds"))
    return noisy(search_design(space, trials, **({"fixed": {}} | content)))


def awkward_sweep():
    """Long names, 20 unequal tasks, every kind of attack, and failures with long messages."""
    variants = {HOSTILE: {}, LONG: {"defense.name": "trades"}, "W" * 60: {"defense.name": "none"}}
    (data := Path("a_long_folder/" * 12)).mkdir(parents=True)
    fixed = {"data.tasks": [24] + [4] * 19, "data.path": str(data)}
    grid = {"buffer.size": [200, 5120], "threat.eps": ["2/255", "8/255"]}
    stats = noisy(
        sweep_design({"preset": "cifar100", "fixed": fixed, "variants": variants, "grid": grid})
    )
    for number, trial in enumerate(stats.trials[:6]):
        for name in ("autoattack", "rays", "adaptive", "adaptive_autoattack")[: number + 1]:
            attack(trial, name, images=1000 if number % 3 else 100)
        for eps in range(1, 9):
            attack(trial, "pgd", eps=eps / 100)
    stats.trials[-1].runs[0].end("failed", f"{LONG} raised an error. " * 100)
    stats.trials[-2].runs[0].end("diverged", "x" * 2000)
    return stats


def diagnose(folder, trials):
    for trial in trials:
        for run in trial.runs:
            found = Diagnosis(
                run_finished_at=run.finished_at,
                guessing=Guessing(auc=0.6, members=9, others=9),
                hessian=Hessian(trace=123456.7 * (1 + run.seed), standard_error=5432.1),
            )
            file = folder.run_folder(trial.record, run.seed) / DIAGNOSIS_FILE
            write_atomically(file, found.model_dump_json().encode())


def write_reports(root):
    """The tables of each shipped file, of confirmations, of awkward studies and of several."""
    studies = {file.stem: shipped_study(file) for file in SHIPPED}
    studies["methods"] = noisy(confirmation(studies["compare_methods"]))
    studies["confirmation"] = noisy(confirmation(studies["all_knobs"], {"aflc.enabled": False}))
    for trial in studies["methods"].trials:
        attack(trial, "autoattack")
    studies["awkward"] = awkward_sweep()
    published = {"preset": "cifar10", "split": "test", "grid": {"defense.name": ["at", "trades"]}}
    studies["published"] = noisy(sweep_design(published | {"seeds": [0]}))
    folders = {name: stored(stats, root / name / name) for name, stats in studies.items()}
    diagnose(folders["awkward"], studies["awkward"].trials[:6])
    paths = {name: folder.path for name, folder in folders.items()}
    for name, path in paths.items():
        arcl_tune.report(path, out=root / "out" / name)
    several = ("mi_learners", "methods", "awkward", "compare_methods", "confirmation")
    arcl_tune.report(*map(paths.get, several), OLD_STUDY, out=root / "out" / "several")
    return sorted(root.glob("out/*/tables/*.tex"))


@needs_latex
def test_every_table_fits_the_page_of_a_paper(monkeypatch, blank_figures):
    # The exact statistics are slow, and do not change a table's shape.
    for module in ("scores", "cross_study.gaps"):
        monkeypatch.setattr(f"arcl_tune.analysis.{module}.tukey_quantile", lambda *_: 4.5)
    monkeypatch.setattr("arcl_tune.analysis.importance.RESAMPLES", 2)
    tables = write_reports(Path())
    assert {file.parts[1] for file in tables if file.stem == "main"} > {f.stem for f in SHIPPED}
    assert {file.stem for file in tables} >= {
        *("trials", "variants", "methods", "published", "attacks", "robustness", "diagnostics"),
        *("importance", "effects_class_il", "costs", "protocols", "health.part2", "commands"),
    }
    for page in PAGES:
        assert not complaints(paper(tables, page), page, "-draftmode"), page


def huge_table():
    """Wider and longer than a page. Each number occurs once."""
    numbers = (1000.0 + each for each in range(10**4))
    rows = [
        [
            *(LONG[: 5 * (row % 17)], HOSTILE),
            *(Spread(next(numbers), next(numbers)) for _ in range(12)),
            *(Interval(next(numbers), next(numbers), next(numbers)) for _ in range(3)),
        ]
        for row in range(40)
    ]
    return Table("huge", "A caption.", ["name", HOSTILE, *[LONG] * 15], rows), next(numbers)


def test_a_table_that_is_split_keeps_each_number_and_says_where_it_goes_on():
    table, end = huge_table()
    parts = [text for suffix, text in as_files(table).items() if suffix.endswith("tex")]
    found = Counter(float(number) for text in parts for number in re.findall(r"\d{4}\.0", text))
    assert found == Counter(range(1000, int(end))) and len(parts) > 2
    for number, text in enumerate(parts[:-1], start=1):
        assert f"Part {number} of {len(parts)}. The table goes on in part {number + 1}." in text
        assert f"huge.part{number + 1}.tex" in text


def test_a_table_of_very_many_pages_says_where_the_rest_is():
    files = as_files(Table("long", "", ["n"], [[number] for number in range(2000)]))
    assert "The rest is only in the table's CSV file." in files["part30.tex"]
    assert "part31.tex" not in files and files["csv"].endswith("1999\n")


@needs_latex
def test_a_table_that_is_split_fits_and_one_that_is_too_large_is_noticed():
    files = {Path(f"t.{suffix}"): text for suffix, text in as_files(huge_table()[0]).items()}
    files[Path("wide.tex")] = "% \\caption{}\n\\rule{470pt}{1pt}"
    files[Path("tall.tex")] = "% \\caption{}\n\\rule{1pt}{551pt}"
    for file, text in files.items():
        file.write_text(text)
    found = complaints(paper([file for file in files if file.suffix == ".tex"]), "p", "-draftmode")
    assert {line.partition(":")[0] for line in found} == {"wide.tex", "tall.tex"}


def test_a_users_text_stays_text():
    table = Table("t", "", ["a_b", "n", "c"], [[r"\input{x} 5%", "é方--", Spread(-1, 0.5)]])
    text = as_files(table)["tex"]
    assert r"\textbackslash{}input\{x\} 5\% & é{[}U+65B9{]}-{}- & \score{$-$1.0}{$\pm$0.5}" in text
