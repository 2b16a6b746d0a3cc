"""A study with tasks of unequal size, from its file to its tables."""

import numpy as np
from matplotlib.figure import Figure
from pytest import approx

from arcl_tune.analysis.report.sections import cells, knobs, tasks
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.study.runs import analyses
from arcl_tune.study.runs.load import StoredRun
from tests.analysis.helpers import measured, sweep_design
from tests.study.helpers import CPU, trained

SIZES = [6, 1, 3]


def test_a_runs_scores_curves_and_surfaces_follow_its_tasks(tmp_path, monkeypatch):
    bench = trained(tmp_path, {"data.tasks": SIZES, "record.task_weights": True})
    snapshot = bench.folder.snapshot()
    ((trial, run),) = snapshot.runs
    assert run.task_images == [24, 4, 12]
    rows = run.matrices["val/task_il/clean"]
    pooled = [np.average(row, weights=run.task_images[: len(row)]) for row in rows]
    assert run.metrics["val/task_il/clean_faa"] == approx(pooled[-1]) != np.mean(rows[-1])

    curves, _, _, table = tasks.blocks(StudyStats(snapshot))
    curves.draw(figure := Figure())
    assert figure.axes[2].lines[0].get_ydata() == approx(pooled)
    shown = dict(zip(table.columns, table.rows[0], strict=True))
    assert shown["clean AIA"].mean == approx(np.mean(pooled))
    assert shown["clean BWT"].mean == approx((sum(rows[2][:2]) - rows[0][0] - rows[1][1]) / 2)

    monkeypatch.setattr(analyses, "SURFACE_STEPS", 3)
    (data,) = bench.benchmarks.values()
    found = analyses.Analyses(StoredRun(bench.folder, trial, run), None, data, CPU).surfaces()
    assert [stage.after_task for stage in found.stages] == [1, 2, 3]


def test_a_grid_of_counts_and_sizes_is_drawn():
    design = sweep_design({"grid": {"data.tasks": [[6, 4], 2]}, "seeds": [0]})
    (plot,) = knobs.blocks(measured(design, [[40], [50]]))
    plot.draw(figure := Figure())
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["6,4", "2"]


def test_the_table_of_cells_has_bwt_only_as_an_objective():
    study, records = sweep_design({"grid": {"buffer.size": [20]}, "seeds": [0]})
    usual, _ = cells.blocks(measured((study, records), [[40]]))
    study.spec = study.spec.model_copy(update={"objectives": ["val/class_il/clean_bwt"]})
    stats = measured((study, records), [[40]])
    asked, _ = cells.blocks(stats)
    assert asked.columns == [*usual.columns, "clean BWT"]
    assert asked.rows[0][-1].mean == approx(-12.5)
    assert stats.scores("val/class_il/clean_bwt").limits == (-100, 100)
