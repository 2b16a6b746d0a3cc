"""Studies with known scores, made without training. benchmarks.simulation has random ones."""

import csv
import html
import re
from unittest import mock

from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.study.store.snapshot import Snapshot, Trial
from benchmarks.simulation import finished_run, search_design, study_of

OBJECTIVE = "val/class_il/balanced_faa"
HOSTILE = r"=<b>$\frac{α_1$ & 50% |[x]*~^#"


def not_drawing():
    """A context in which a report's figures are empty files, which saves most of its time."""
    blank = {"png": b"", "pdf": b""}
    return mock.patch("arcl_tune.analysis.report.writer._render", return_value=blank)


def sweep_design(content):
    study = study_of(load_sweep({"seeds": [0, 1, 2]} | content, Options()))
    cells = enumerate(study.spec.cells())
    return study, [study.new_trial(number, params, variant) for number, (variant, params) in cells]


def text_of(page):
    return html.unescape(re.sub(r"<[^>]*>", " ", page.read_text()))


def rows_of(file):
    with file.open() as stream:
        return list(csv.DictReader(stream))


def at_points(space, points, **file):
    """A search that has tried exactly these points."""
    study, _ = search_design(space, len(points), **file)
    return study, [study.new_trial(number, point) for number, point in enumerate(points)]


def measured(design, scores, images=10**6):
    """The statistics of a study in which each trial has these scores by seed."""
    study, records = design
    trials = [
        Trial(record, [finished_run(record, *run, images=images) for run in enumerate(row)])
        for record, row in zip(records, scores, strict=True)
    ]
    return StudyStats(Snapshot(study, trials))
