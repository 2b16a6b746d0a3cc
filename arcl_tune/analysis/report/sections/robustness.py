"""The section on accuracy against ε, under the threats that `evaluate` was given."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure

from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.report.blocks import Plot, Table, TableRows
from arcl_tune.analysis.report.lettering import legend_below
from arcl_tune.analysis.report.sections.tasks import trial_name
from arcl_tune.analysis.report.style import MUTED, PALETTE, WIDTH, look, panels
from arcl_tune.analysis.robustness import Series
from arcl_tune.analysis.robustness_curves import RobustnessCurve
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import SCENARIO_NAMES, SPLIT_NAMES, attack_name, eps_text
from arcl_tune.config.threats import NORM_LABELS
from arcl_tune.text import counted

_MOST_NAMED = PALETTE.index(MUTED)
_LEAST_TICK_GAP = 0.1  # of the axis


def blocks(stats: StudyStats, claims: Answer) -> Iterator[Plot | Table]:
    attacked = {curve.trial for curve in claims.robustness}
    names = {n: trial_name(stats, t) for t in stats.trials if (n := t.record.number) in attacked}
    for series, group in groupby(claims.robustness, lambda curve: curve.series):
        curves = list(group)
        caption = (
            f"FAA under {attack_name(series.attack, series.steps)} in the "
            f"{NORM_LABELS[series.norm]} norm, on {series.images} {SPLIT_NAMES[claims.split]} "
            "images. At ε = 0 it is the clean FAA on the same images. Only the marked points were "
            "measured."
        )
        if len(claims.seeds) > 1:
            caption += " Lines are means over seeds, and bands show one standard deviation."
        yield Plot(_file_name(series), caption, (WIDTH, 2.2), partial(_draw, names, curves))
    if claims.robustness:
        yield _table(claims, names)


def _file_name(series: Series) -> str:
    return "_".join(map(str, ("robustness", *filter(None, series))))


def _table(claims: Answer, names: Mapping[int, str]) -> Table:
    rows: TableRows = [
        [
            *(names[curve.trial], attack_name(curve.attack, curve.steps)),
            *(NORM_LABELS[curve.norm], eps_text(point.eps), curve.images),
            *(point.faa[scenario] for scenario in SCENARIO_NAMES),
        ]
        for curve in claims.robustness
        for point in curve.points
    ]
    caption = (
        "FAA in percent under each threat, as mean ± standard deviation over seeds. At ε = 0 it "
        "is the clean FAA. Compare scores only if they are on the same images."
    )
    columns = ["trial", "attack", "norm", "ε", "images", *SCENARIO_NAMES.values()]
    return Table("robustness", caption, columns, rows)


def _draw(names: Mapping[int, str], curves: Sequence[RobustnessCurve], figure: Figure) -> None:
    row, lines = panels(figure, len(SCENARIO_NAMES), sharey=True), {}
    named, others = curves[:_MOST_NAMED], curves[_MOST_NAMED:]
    # A trial keeps its look from figure to figure, if there are enough colours for that.
    order = list(names) if len(names) <= _MOST_NAMED else [curve.trial for curve in named]
    ticks = _ticks(sorted({point.eps for curve in curves for point in curve.points}))
    for axes, (scenario, title) in zip(row, SCENARIO_NAMES.items(), strict=True):
        for curve in named:
            own = look(order.index(curve.trial))
            eps, mean, sd = _coordinates(curve, scenario)
            (lines[names[curve.trial]],) = axes.plot(eps, mean, **own)
            axes.fill_between(eps, mean - sd, mean + sd, color=own["color"], alpha=0.1, lw=0)
        for curve in others:
            eps, mean, _ = _coordinates(curve, scenario)
            label = counted(len(others), "other trial")
            (lines[label],) = axes.plot(eps, mean, ".-", color=MUTED, lw=0.6, ms=2, zorder=1)
        axes.set(title=title, xlabel=f"ε in the {NORM_LABELS[curves[0].norm]} norm", ylim=(-2, 102))
        axes.set_xticks(ticks, list(map(eps_text, ticks)))
    row[0].set_ylabel(f"FAA under {attack_name(curves[0].attack, curves[0].steps)} (%)")
    legend_below(figure, lines)


def _coordinates(curve: RobustnessCurve, scenario: str) -> np.ndarray:
    """Each point's ε, mean and standard deviation, as three rows."""
    scores = ((point.eps, point.faa[scenario]) for point in curve.points)
    return np.transpose([(eps, score.mean, score.sd or 0) for eps, score in scores])


def _ticks(radii: Sequence[float]) -> list[float]:
    """Those of the rising radii that leave room for each other's labels."""
    ticks = [radii[0]]
    for eps in radii[1:]:
        if eps - ticks[-1] >= _LEAST_TICK_GAP * radii[-1]:
            ticks.append(eps)
    return ticks
