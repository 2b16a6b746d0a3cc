"""Which knobs matter, for each metric."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.importance import RESAMPLES, Importance, fewest_trials, importances
from arcl_tune.analysis.report.blocks import PageSection, Plot, Table, TableValue
from arcl_tune.analysis.report.style import MEASURED, WIDTH, legend_below
from arcl_tune.analysis.report.words import metric_name
from arcl_tune.analysis.study_stats import StudyStats

_TITLE = "Importance"
_NOT_DETECTED, _UNTESTED = "#cccccc", "#e6d3a8"
_COLOURS = {"matters": MEASURED, None: _UNTESTED}


def section(evidence: StudyStats, answer: Answer) -> PageSection:
    knobs = evidence.knobs
    if not evidence.is_search or len(knobs) < 2:
        return PageSection(_TITLE)
    if evidence.pruned:
        return PageSection(
            _TITLE, ["Withheld: without the pruned trials, the shares would mislead."]
        )
    found = {m: importances(evidence.spec, evidence.scores(m), knobs) for m in evidence.metrics}
    if not (found := {metric: shares for metric, shares in found.items() if shares}):
        needs = f"{fewest_trials(knobs)} finished trials whose scores differ"
        return PageSection(
            _TITLE,
            [
                f"Withheld: {len(knobs)} knobs need {needs}, and {len(evidence.ranked)} have "
                "finished."
            ],
        )
    verdicts = {
        (each.objective, key): claim.verdict
        for each in answer.conclusions
        for key, claim in each.knobs.items()
    }
    rows: list[list[TableValue]] = []
    for metric, shares in found.items():
        for key in sorted(shares, key=lambda key: -shares[key].share):
            each = shares[key]
            numbers = (100 * number for number in (each.share, each.low, each.high))
            rows.append(
                [
                    metric_name(metric),
                    key,
                    *numbers,
                    _noise_share(evidence, metric),
                    verdicts.get((metric, key)),
                ]
            )
    caption = (
        "Each knob's share of the variance that knobs explain singly (fANOVA). Whiskers hold 90% "
        f"of {RESAMPLES} resamples of the trials. Shares add up to 100% even when nothing matters, "
        "so read them with the share of the trials' variance that is seed noise."
    )
    columns = [
        "metric",
        "knob",
        "share, %",
        "5th percentile",
        "95th percentile",
        "seed noise, %",
        "verdict",
    ]
    return PageSection(
        _TITLE,
        [
            Plot(
                "importance",
                caption,
                (WIDTH, 1.6 + 0.28 * len(knobs)),
                partial(_draw, evidence, found, verdicts),
            ),
            Table("importance", "The same in figures.", columns, rows, digits=0),
        ],
    )


def _noise_share(evidence: StudyStats, metric: str) -> float | None:
    scores = evidence.scores(metric)
    if scores.noise is None:
        return None
    return min(
        100.0,
        float(100 * scores.noise.variance / len(evidence.spec.seeds) / scores.gains.var(ddof=1)),
    )


def _draw(
    evidence: StudyStats,
    found: dict[str, dict[str, Importance]],
    verdicts: Mapping[tuple[str, str], str],
    figure: Figure,
) -> None:
    leading = next(iter(found.values()))
    keys = sorted(leading, key=lambda key: leading[key].share)
    row = figure.subplots(1, len(found), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (metric, shares) in zip(row, found.items(), strict=True):
        noise = _noise_share(evidence, metric)
        share, low, high = (
            100 * np.array([(s.share, s.low, s.high) for s in map(shares.__getitem__, keys)]).T
        )
        colours = [_COLOURS.get(verdicts.get((metric, key)), _NOT_DETECTED) for key in keys]
        axes.barh(keys, share, color=colours)
        axes.hlines(keys, low, high, color="black", linewidth=1)
        below = "one seed" if noise is None else f"seed noise {noise:.0f}%"
        axes.set(
            title=f"{metric_name(metric, evidence.scenario)}\n{below}",
            xlabel="share, %",
            xlim=(0, 100),
        )
    patches = [Patch(color=colour) for colour in (MEASURED, _NOT_DETECTED, _UNTESTED)]
    legend_below(figure, patches, ["matters", "not shown to matter", "no objective, so untested"])
