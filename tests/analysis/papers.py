"""Simulated studies of every kind, and a paper that holds their tables."""

import re
import subprocess
from pathlib import Path

import numpy as np

from arcl_tune.analysis.selection import best_trials, records_of
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.study_file import Options
from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.confirm.sweep import confirming_study
from arcl_tune.study.store.attack_records import Attack, AttackRecord
from arcl_tune.study.store.records import now
from arcl_tune.study.store.snapshot import Snapshot, Trial
from benchmarks.simulation import finished_run, study_of

# The width and height of the text. A plain two-column article keeps its own.
PAGES = {
    "article": "",
    "NeurIPS": r"\textwidth=5.5in \textheight=9in",
    "ICML": r"\textwidth=6.75in \textheight=9in",
    "CVPR": r"\textwidth=6.875in \textheight=8.875in",
}


def noisy(design, noise=8):
    """A study with random scores, wide deviations and some negative forgetting."""
    (study, records), generator = design, np.random.default_rng(0)

    def runs(record):
        score, forgetting = generator.uniform(25, 55), generator.uniform(-12, 15)
        for seed in study.spec.seeds:
            own, lost = generator.normal([score, forgetting], noise).clip([1, -20], 64).tolist()
            yield finished_run(record, seed, own, study.spec.split, max(lost, -own), images=500)

    return StudyStats(Snapshot(study, [Trial(record, list(runs(record))) for record in records]))


def confirmation(search, baseline=None):
    """The design of a search's confirmation."""
    confirmed = records_of(search.snapshot, best_trials(search.snapshot, None), False, None)
    spec = confirming_study(search.snapshot, confirmed, None, Options(name="c"), baseline)
    study = study_of(spec)
    study.id = "cd"
    return study, [
        study.new_trial(n, params, name) for n, (name, params) in enumerate(spec.cells())
    ]


def attack(trial, name, images=1000, eps=None, loss=1):
    """Record an attack that costs `loss` points. 1000 images are all of them."""
    for run in trial.runs:
        pgd = {s: run.metrics[f"{run.split}/{s}/robust_faa"] for s in SCENARIOS}
        faa = {scenario: score - loss for scenario, score in pgd.items()}
        done = AttackRecord(
            **{"finished_at": now(), "seconds": 1, "broken": {}, "warnings": [], "environment": {}},
            **{"faa": faa, "clean_faa": pgd, "pgd_faa": pgd, "worst_faa": faa},
            attack=Attack(name, "linf", eps, 20) if eps else Attack.as_usual(name, run.settings),
            images=images,
            is_on_every_image=images == 1000,
        )
        if eps:
            run.other_threats[done.attack.key(run.settings)] = done
            continue
        run.attacks[name] = done
        names = (name, "worst") if done.is_on_every_image else (name,)
        run.metrics |= {f"{run.split}/{s}/{n}_faa": faa[s] for s in SCENARIOS for n in names}


def paper(tables, page="article", preamble=""):
    """A document with each of these files as a table of full width, under its own caption."""
    floats = (
        rf"\typeout{{^^JTABLE {file}}}\begin{{table*}}\centering"
        + re.search(r"^% (\\caption.*)", file.read_text(), re.M)[1]
        + rf"\input{{{file}}}\end{{table*}}\clearpage"
        for file in tables
    )
    opening = rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs}}{preamble}{PAGES[page]}"
    return "\n".join([opening, r"\begin{document}", *floats, r"\end{document}"])


def complaints(document, name="paper", *options):
    """Compile the document, and return what LaTeX says is wrong, with the table that it is in."""
    Path(f"{name}.tex").write_text(document)
    command = ["pdflatex", "-interaction=batchmode", *options, f"{name}.tex"]
    done = subprocess.run(command, capture_output=True, input=b"")
    found, table = [], None
    for line in Path(f"{name}.log").read_text(errors="replace").splitlines():
        if line.startswith("TABLE "):
            table = line.removeprefix("TABLE ")
        elif re.match("!|Overfull|Missing character|LaTeX Warning: Float too large", line):
            found.append(f"{table}: {line}")
    return found or (["pdflatex failed"] if done.returncode else [])
