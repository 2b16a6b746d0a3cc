"""Figures go into a paper as they are."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

from arcl_tune.analysis.report.blocks import Plot
from arcl_tune.analysis.report.lettering import label_points, wrapped
from arcl_tune.analysis.report.sections import contrasts, knobs, pairs, tasks, trials
from arcl_tune.analysis.report.writer import drawn
from arcl_tune.config.keys import KEYS
from benchmarks.simulation import ALPHA, scored, search_design
from tests.analysis.helpers import HOSTILE, sweep_design

LONG = "_a_name_that_Matplotlib_would_hide_and_that_is_longer_than_a_column_of_a_paper"


def simulated(design):
    return scored(*design, lambda settings: 50, np.random.default_rng(0))


def texts_of(figure):
    """The text that a figure prints. An axis also holds labels of ticks beyond its ends."""
    hidden = set()
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        ticks = {*axis.get_major_ticks(), *axis.get_minor_ticks()}
        for tick in axis.majorTicks + axis.minorTicks:
            if tick not in ticks or not low <= tick.get_loc() <= high:
                hidden |= {tick.label1, tick.label2}
    texts = [text for text in figure.findobj(Text) if text.get_text() and text.get_visible()]
    return [t for t in texts if t not in hidden]


def faults_of(figure):
    """Whatever would keep a figure out of a paper."""
    figure.draw_without_rendering()
    boxes = {text: text.get_window_extent() for text in texts_of(figure)}
    if figure.get_figwidth() not in (3.25, 6.75):
        yield "width"
    for text, box in boxes.items():
        if text.get_fontsize() < 7 or text.get_parse_math():
            yield "font", text.get_text()
        if not all(figure.bbox.contains(*corner) for corner in box.corners()):
            yield "cut off", text.get_text()
        if any(key in text.get_text() for key in KEYS):
            yield "key", text.get_text()
    for (one, first), (other, second) in itertools.combinations(boxes.items(), 2):
        is_slanted = one.get_rotation() == other.get_rotation() == 45  # their boxes may overlap
        if first.fully_overlaps(second) and not is_slanted:
            yield "overlap", one.get_text(), other.get_text()


def words_of(plot):
    with drawn(plot) as figure:
        assert not list(faults_of(figure)), plot.name
        return " ".join(text.get_text() for text in texts_of(figure)).replace("\n", " ")


def test_a_searchs_axes_name_the_settings_and_the_metrics():
    space = ALPHA | {"defense.beta": {"low": 0.5, "high": 12, "log": True}}
    fixed = {"aflc.enabled": True, "defense.name": "trades"}
    stats = simulated(search_design(space, 3, fixed=fixed))
    _, beta = knobs.blocks(stats)
    words = words_of(beta)
    assert words.count("TRADES's β") == 5 and "class-IL score (%)" in words
    (surface,) = map(words_of, pairs.blocks(stats))
    assert all(each in surface for each in ("AFLC's α", "TRADES's β", "balanced FAA (%)"))


def test_long_names_and_many_values_fit_and_stay_text():
    variants = {HOSTILE: {}, LONG: {"defense.name": "trades"}}
    grid = {"learner.name": ["er", "derpp", "xder_rpc", "er_ace"]}
    stats = simulated(sweep_design({"variants": variants, "grid": grid}))
    stats.main_metrics = ("robust_forgetting",)
    blocks = [*knobs.blocks(stats), *contrasts.blocks(stats), *trials.front(stats)]
    plots = {block.name: block for block in blocks if isinstance(block, Plot)}
    assert list(plots) == ["knob_learner_name", "differences", "pareto"]
    for words in map(words_of, plots.values()):
        assert HOSTILE in words and "_a_name_that" in words and "X-DER-RPC" in words


def test_lines_differ_without_their_colours():
    stats = simulated(sweep_design({"grid": {"buffer.size": list(range(20, 28))}}))
    with drawn(tasks.curves_plot(stats, stats.trials, "")) as figure:
        assert len({line.get_marker() for line in figure.axes[0].lines}) == 8


def test_crowded_ticks_turn_and_crowded_labels_keep_apart():
    def draw(figure):
        axes = figure.subplots()
        axes.set(xlim=(0, 9), ylim=(0, 1))
        axes.set_xticks(range(10), [f"the value {n}" for n in range(10)])
        points = {"10": (4, 0.5), "11": (4.3, 0.5), "12": (4, 0.55), "13": (9, 1), "14": (9, 1)}
        label_points(axes, points, figure)

    assert "10 11 12 13, 14" in words_of(Plot("crowd", "", (3.25, 2.5), draw))


def test_a_very_long_name_keeps_both_of_its_ends():
    assert wrapped(f"start {'x' * 99} end", 10) == "start xxxx\nxxxxxxxxxx\n…xxxxx end"


@pytest.mark.parametrize(
    ("backend", "kept"), [("module://matplotlib_inline.backend_inline", None), ("svg", "svg")]
)
def test_a_notebooks_backend_neither_stops_the_report_nor_is_lost(backend, kept):
    code = (
        "import os, arcl_tune.analysis.report, matplotlib as m;"
        "print(os.environ['MPLBACKEND'], m.rcParams._get('backend'))"
    )
    environment = os.environ | {"MPLBACKEND": backend}
    command, root = [sys.executable, "-c", code], Path(__file__).parents[2]
    printed = subprocess.check_output(command, text=True, cwd=root, env=environment).split()
    assert printed[0] == backend and kept in (None, printed[1])
