"""The benchmark against stock tools counts its work rightly, and its plain run is a real rival."""

import numpy as np
import pytest

from arcl_tune.config.keys import to_settings
from arcl_tune.config.resolve import resolve
from arcl_tune.core import aflc
from arcl_tune.core.data.benchmark import load_benchmark
from arcl_tune.core.task import task_sequence
from benchmarks.replay import FIXED, Table, replayed, search_file
from benchmarks.whole_job import plain_run


def test_a_replay_counts_every_run_and_each_shared_first_task_once():
    table = Table()
    space = {"aflc.alpha": [-1, 1, 3], "defense.beta": [1.5, 4], "raer.rho": [2]}
    with replayed(table, 0) as search:
        search.go_on(search_file(space, 0, "random", halving=False), goal=np.inf)
        assert search.trials == 6
        assert search.cost == pytest.approx(18 * 0.8 + 6 * 0.2)
        assert search.best == pytest.approx(table.goal(space) + table.noise)


def test_the_tables_best_alpha_is_not_on_an_edge():
    table = Table()
    assert table.means.idxmax()[0] in table.space["aflc.alpha"][1:-1]


@pytest.mark.parametrize("future", ["mean", "zero"])
def test_the_plain_run_calibrates_as_arcl_tune_does(future):
    values = FIXED | {"aflc.alpha": 2.0, "aflc.future": future}
    settings = to_settings(resolve("quick", values))
    _, labels = plain_run.tensors(load_benchmark(settings.data, "val").train)
    labels = labels[labels < 6][:200]
    counts = np.bincount(labels, minlength=10)
    ours = aflc.calibration(settings.aflc, task_sequence(10, 5)[2], counts, 0 * counts, 20)
    assert plain_run.calibration(values, labels, task=2).numpy() == pytest.approx(ours, abs=1e-6)
