"""The figures that several studies share. Each protocol has its own."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arcl_tune.analysis import ranking
from arcl_tune.analysis.cross_study.claims import CrossStudyAnswer, GapClaim, ProtocolClaim
from arcl_tune.analysis.cross_study.entries import Entry, Studies
from arcl_tune.analysis.cross_study.pairs import MOST_PAIRS
from arcl_tune.analysis.estimates import spread_of
from arcl_tune.analysis.report.blocks import Block, Plot
from arcl_tune.analysis.report.cross_study.scores import MOST_ROWS
from arcl_tune.analysis.report.sections import tasks
from arcl_tune.analysis.report.style import MEASURED, MUTED, PALETTE, WIDTH, legend_below, panels
from arcl_tune.analysis.study_stats import MAIN_METRICS, StudyStats
from arcl_tune.analysis.words import SCENARIO_NAMES, SPLIT_NAMES, listed, metric_name, percent
from arcl_tune.config.keys import Values
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Snapshot, Trial

_MOST_PROTOCOLS = 4
_MOST_IN_A_LEGEND = 12
_MOST_LETTERS = 36  # of a study's or a cell's name
_LABEL_SHARE = 0.03  # of an axis
_MARKERS = "osD^vP*"


@dataclass(frozen=True)
class Group:
    """The finished rows of one protocol, with each training once."""

    claim: ProtocolClaim
    entries: list[Entry]
    studies: list[str]  # all of the report's, so that each keeps its colour

    @property
    def metrics(self) -> list[str]:
        scenario = self.claim.objective.rpartition("/")[0]
        names = [self.claim.objective, *(f"{scenario}/{name}" for name in MAIN_METRICS)]
        return [m for m in dict.fromkeys(names) if any(m in e.trial.means for e in self.entries)]

    def best(self, count: int) -> list[Entry]:
        """So many rows, in the table's order. The studies take turns to give their best."""
        metric = self.claim.objective
        order = sorted(self.entries, key=lambda e: -metric_of(metric).sign * e.trial.means[metric])
        by_study = ([entry for entry in order if entry.study == name] for name in self.studies)
        in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_study)))
        return sorted(itertools.islice(in_turn, count), key=lambda entry: entry.number)

    def colour(self, study: str) -> str:
        return PALETTE[self.studies.index(study) % len(PALETTE)]


def blocks(answer: CrossStudyAnswer, studies: Studies, entries: list[Entry]) -> Iterator[Block]:
    groups = []
    for claim in answer.protocols:
        rows = (e for e in entries if e.is_finished and e.protocol == claim.protocol)
        if distinct := {entry.trainings: entry for entry in reversed(list(rows))}:
            in_order = sorted(distinct.values(), key=lambda entry: entry.number)
            groups.append(Group(claim, in_order, list(studies)))
    shown = sorted(groups, key=lambda group: -len(group.claim.studies))[:_MOST_PROTOCOLS]
    if len(shown) < len(groups):
        numbers = listed([str(group.claim.number) for group in shown])
        yield f"Of the {len(answer.protocols)} protocols, only {numbers} have figures."
    for group in shown:
        split, number = SPLIT_NAMES[group.claim.protocol.split], group.claim.number
        for plot in _plots(answer, studies, group):
            if len(answer.protocols) == 1:
                yield plot
            else:
                caption = f"Protocol {number} ({split} split). {plot.caption}"
                yield replace(plot, name=f"{plot.name}_{number}", caption=caption)


def _plots(answer: CrossStudyAnswer, studies: Studies, group: Group) -> Iterator[Plot]:
    def which(shown: list[Entry]) -> str:
        return "each row" if shown == group.entries else "each study's best rows"

    if len(group.entries) > 1:
        bars = "Bars show one standard deviation over seeds."
        if any(entry.is_optimistic for entry in group.entries):
            bars += " A hollow mark is a search's winner, whose score is optimistic."
        caption = (
            "Clean against robust FAA, with the numbers of the rows. The line joins the rows that "
            f"no other row beats on both. {bars}"
        )
        yield Plot("pareto", caption, (WIDTH, 5.2), partial(_draw_front, group))
        rows = group.best(MOST_ROWS)
        caption = f"The mean scores of {which(rows)}. {bars}"
        yield Plot("scores", caption, _size(rows), partial(_draw_scores, group, rows))
    gaps = [gap for gap in answer.comparisons if gap.protocol == group.claim.number]
    if drawn := gaps[:MOST_PAIRS]:
        caption = f"The first row minus the second, with {percent(answer.confidence)} intervals."
        if drawn != gaps:
            caption += f" These are the first {len(drawn)} of {len(gaps):,} comparisons."
        yield Plot("differences", caption, _size(drawn), partial(_draw_gaps, answer, group, drawn))
    rows = group.best(len(PALETTE))
    sweep = _as_a_sweep(studies, group, rows)
    yield tasks.curves_plot(sweep, sweep.trials, which(rows))


def _size(lines: Sequence[object]) -> tuple[float, float]:
    return WIDTH, 1.2 + 0.3 * len(lines)


def _short(name: str) -> str:
    """A name on one line. A long one loses its middle, since names often differ at the end."""
    name, half = " ".join(name.split()), _MOST_LETTERS // 2
    return name if len(name) <= _MOST_LETTERS else f"{name[: half - 1]}…{name[-half:]}"


def _label(number: int, study: str, cell: str) -> str:
    return f"{number}  {_short(study)}: {_short(cell)}"


def _as_a_sweep(studies: Studies, group: Group, entries: list[Entry]) -> StudyStats:
    """The rows as the variants of one sweep, so that a sweep's figure can show them."""
    trials = []
    for entry in entries:
        name = _label(entry.number, entry.study, entry.cell)
        own = {"number": entry.number, "variant": name, "params": {}, "fingerprint": name}
        trials.append(Trial(entry.trial.record.model_copy(update=own), entry.trial.runs))
    study = studies[entries[0].study].study
    plain: Values = {"kind": "sweep", "grid": {}, "space": {}, "constraints": {}, "confirms": None}
    plain["variants"] = {trial.record.variant: {} for trial in trials}
    spec = study.spec.model_copy(update={**plain, "objectives": [group.claim.objective]})
    return StudyStats(Snapshot(study.model_copy(update={"spec": spec}), trials))


def _draw_front(group: Group, figure: Figure) -> None:
    scenario = group.claim.objective.rpartition("/")[0]
    axes, metrics = figure.subplots(), [f"{scenario}/{kind}_faa" for kind in ("clean", "robust")]
    front = ranking.pareto_front([entry.trial for entry in group.entries], metrics)
    axes.plot(*([t.means[m] for t in front] for m in metrics), color=MUTED, linewidth=0.8)
    is_few, handles = len(group.entries) <= MOST_ROWS, {}
    points = {e: np.array([e.trial.means[metric] for metric in metrics]) for e in group.entries}
    for entry, (x, y) in points.items():
        colour = group.colour(entry.study)
        marker = _MARKERS[group.studies.index(entry.study) % len(_MARKERS)]
        if is_few:
            x_sd, y_sd = (spread_of(entry.trial, metric).sd for metric in metrics)
            axes.errorbar(x, y, y_sd, x_sd, fmt="none", color=colour, linewidth=0.6, alpha=0.5)
        face = "white" if entry.is_optimistic else colour
        (dot,) = axes.plot(x, y, marker, color=colour, mfc=face, ms=6 if is_few else 3.5)
        name = _label(entry.number, entry.study, entry.cell)
        handles[name if len(points) <= _MOST_IN_A_LEGEND else _short(entry.study)] = dot
    reach, labels = _LABEL_SHARE * np.ptp(list(points.values()), axis=0), dict[Entry, list[str]]()
    for entry in (e for e in group.entries if is_few or any(e.trial is t for t in front)):
        near = (other for other in labels if (abs(points[other] - points[entry]) <= reach).all())
        labels.setdefault(next(near, entry), []).append(str(entry.number))
    for entry, numbers in labels.items():
        text = ", ".join(numbers[:4]) + (", …" if numbers[4:] else "")
        axes.annotate(text, tuple(points[entry]), (4, 4), textcoords="offset points", fontsize=8)
    split = SPLIT_NAMES[group.claim.protocol.split]
    clean, robust = (f"{split} {metric_name(metric)}, %" for metric in metrics)
    axes.set(xlabel=clean, ylabel=robust)
    legend_below(figure, handles)


def _draw_scores(group: Group, entries: list[Entry], figure: Figure) -> None:
    labels = [_label(entry.number, entry.study, entry.cell) for entry in entries]
    for axes, metric in _lines(figure, group, labels, "%"):
        for place, entry in enumerate(entries):
            if metric in entry.trial.means:
                score, colour = spread_of(entry.trial, metric), group.colour(entry.study)
                face = "white" if entry.is_optimistic else colour
                axes.errorbar(score.mean, place, None, score.sd, "o", color=colour, mfc=face, ms=4)


def _draw_gaps(
    answer: CrossStudyAnswer, group: Group, gaps: list[GapClaim], figure: Figure
) -> None:
    sides = ((answer.row(gap.row), answer.row(gap.against)) for gap in gaps)
    labels = ["\nvs ".join(_label(r.row, r.study, r.cell) for r in pair) for pair in sides]
    for axes, metric in _lines(figure, group, labels, "points"):
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for place, gap in enumerate(gaps):
            if found := gap.by_metric.get(metric):
                axes.errorbar(found.mean, place, None, found.margin, "o", color=MEASURED, ms=4)


def _lines(figure: Figure, group: Group, labels: list[str], unit: str) -> list[tuple[Axes, str]]:
    """A panel for each metric, with one labelled line for each row or comparison."""
    row, scenario = (
        panels(figure, len(group.metrics), sharey=True),
        group.claim.objective.split("/")[1],
    )
    for axes, metric in zip(row, group.metrics, strict=True):
        axes.set(title=metric_name(metric, scenario).replace(" ", "\n"), xlabel=unit)
        axes.grid(axis="y", color="#eee")
    row[0].set_yticks(range(len(labels)), labels, fontsize=7.5)
    row[0].set_ylim(len(labels) - 0.5, -0.5)
    figure.supxlabel(
        f"{SCENARIO_NAMES[scenario]}, {SPLIT_NAMES[group.claim.protocol.split]} split", size=9
    )
    return list(zip(row, group.metrics, strict=True))
