"""The Importance section: each setting's share of each metric's variance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.importance import RESAMPLES, Importance, fewest_trials, importances
from arcl_tune.analysis.report.blocks import Block, Plot, Table, TableRows
from arcl_tune.analysis.report.style import MEASURED, WIDTH, legend_below, panels
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import metric_name

_NOT_DETECTED, _UNTESTED = "#cccccc", "#e6d3a8"
_LEGEND = {MEASURED: "matters", _NOT_DETECTED: "not shown to matter", _UNTESTED: "not tested"}
_COLOURS = {"matters": MEASURED, None: _UNTESTED}


def blocks(stats: StudyStats, answer: Answer, only: Sequence[str] = ()) -> Iterator[Block]:
    """The section for every main metric, or `only` for these."""
    knobs, metrics = stats.knobs, [m for m in stats.metrics if m in only or not only]
    if not stats.is_search or len(knobs) < 2:
        return
    if stats.pruned:
        yield "Importance is not shown, because it would mislead without the pruned trials."
        return
    found = {m: s for m in metrics if (s := importances(stats.spec, stats.scores(m), knobs))}
    if not found:
        yield (
            f"Importance is not shown. For {len(knobs)} settings it needs {fewest_trials(knobs)} "
            f"finished trials whose scores differ, and there are {len(stats.finished)} so far."
        )
        return
    verdicts = {(c.objective, k): v.verdict for c in answer.conclusions for k, v in c.knobs.items()}
    caption = (
        "Each setting's share of the variance that single settings explain (fANOVA). The whiskers "
        f"cover 90% of {RESAMPLES} resamples of the trials. The shares add up to 100% even when no "
        "setting matters. So also read each title: it says how much of the variance is seed noise. "
        "Only an objective is tested for whether a setting matters."
    )
    size = (min(WIDTH, 5.5 * len(found)), 1.6 + 0.28 * len(knobs))
    yield Plot("importance", caption, size, partial(_draw, stats, found, verdicts))
    rows: TableRows = []
    for metric, shares in found.items():
        name, noise = metric_name(metric), _noise_share(stats, metric)
        for key, each in sorted(shares.items(), key=lambda item: -item[1].share):
            numbers = (100 * number for number in astuple(each))
            rows.append([name, key, *numbers, noise, verdicts.get((metric, key))])
    ends = ["5th percentile", "95th percentile"]
    columns = ["metric", "knob", "share, %", *ends, "seed noise, %", "verdict"]
    yield Table("importance", "Each setting's importance, in numbers.", columns, rows, digits=0)


def _noise_share(stats: StudyStats, metric: str) -> float | None:
    """The percentage of the variance between trials that is seed noise."""
    scores = stats.scores(metric)
    if scores.noise is None:
        return None
    return min(100.0, float(100 * scores.noise.variance / scores.seeds / scores.gains.var(ddof=1)))


def _draw(
    stats: StudyStats,
    found: dict[str, dict[str, Importance]],
    verdicts: Mapping[tuple[str, str], str],
    figure: Figure,
) -> None:
    leading = next(iter(found.values()))
    keys = sorted(leading, key=lambda key: leading[key].share)
    row = panels(figure, len(found), sharex=True, sharey=True)
    for axes, (metric, shares) in zip(row, found.items(), strict=True):
        noise = _noise_share(stats, metric)
        share, low, high = 100 * np.array([astuple(shares[key]) for key in keys]).T
        colours = [_COLOURS.get(verdicts.get((metric, key)), _NOT_DETECTED) for key in keys]
        axes.barh(keys, share, color=colours)
        axes.hlines(keys, low, high, color="black", linewidth=1)
        below = "one seed" if noise is None else f"seed noise {noise:.0f}%"
        title = f"{metric_name(metric, stats.scenario)}\n{below}"
        axes.set(title=title, xlabel="share, %", xlim=(0, 100))
    legend_below(figure, {label: Patch(color=colour) for colour, label in _LEGEND.items()})
