"""The Importance section: each setting's share of each metric's variance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.importance import RESAMPLES, Importance, fewest_trials, importances
from arcl_tune.analysis.report import style
from arcl_tune.analysis.report.blocks import Block, Plot, Table, TableRows
from arcl_tune.analysis.report.labels import setting_heading
from arcl_tune.analysis.report.lettering import legend_below, wrapped
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import metric_name, setting_name

_COLOURS = {"matters": style.MEASURED, "not shown to matter": "#bbbbbb", "not tested": "white"}
_KINDS = {"matters": "matters", None: "not tested"}
_OUTLINE: dict[str, Any] = {"edgecolor": "#555555", "linewidth": 0.5}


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
        "setting matters. So also read the line under each panel: it says how much of the "
        "variance is seed noise. Only an objective is tested for whether a setting matters."
    )
    size = style.inches(len(found), 0.85 + 0.22 * len(knobs))
    yield Plot("importance", caption, size, partial(_draw, stats, found, verdicts))
    rows: TableRows = []
    for metric, shares in found.items():
        name, noise = metric_name(metric), _noise_share(stats, metric)
        for key, each in sorted(shares.items(), key=lambda item: -item[1].share):
            numbers = (100 * number for number in astuple(each))
            rows.append(
                [
                    name,
                    setting_heading(key, stats.trials),
                    *numbers,
                    noise,
                    verdicts.get((metric, key)),
                ]
            )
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
    row = style.panels(figure, len(found), sharey=True)
    scenario, places, used = style.title_panels(row, list(found), 14), range(len(keys)), set()
    for axes, (metric, shares) in zip(row, found.items(), strict=True):
        noise = _noise_share(stats, metric)
        share, low, high = 100 * np.array([astuple(shares[key]) for key in keys]).T
        kinds = [_KINDS.get(verdicts.get((metric, key)), "not shown to matter") for key in keys]
        used.update(kinds)
        axes.barh(places, share, color=[_COLOURS[kind] for kind in kinds], **_OUTLINE)
        axes.hlines(places, low, high, color="black", linewidth=0.8)
        axes.set(xlim=(0, 100), xticks=[0, 50, 100])
        axes.set_xlabel("one seed" if noise is None else f"seed noise {noise:.0f}%", size="medium")
    row[0].set_yticks(places, [wrapped(setting_name(key, stats.trials), 26) for key in keys])
    quantity = f"share of the variance in {scenario} scores (%)".replace("  ", " ")
    patches = {k: Patch(facecolor=c, **_OUTLINE) for k, c in _COLOURS.items() if k in used}
    legend_below(figure, patches, quantity)
