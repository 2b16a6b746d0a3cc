"""The figures that several studies share. Each protocol has its own."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from arcl_tune.analysis import ranking
from arcl_tune.analysis.cross_study.claims import CrossStudyAnswer, GapClaim, ProtocolClaim
from arcl_tune.analysis.cross_study.entries import Entry, Studies
from arcl_tune.analysis.cross_study.pairs import MOST_PAIRS
from arcl_tune.analysis.estimates import spread_of
from arcl_tune.analysis.report import style
from arcl_tune.analysis.report.blocks import Block, Plot
from arcl_tune.analysis.report.cross_study.scores import MOST_ROWS
from arcl_tune.analysis.report.labels import cell_label
from arcl_tune.analysis.report.lettering import label_points, legend_below, wrapped
from arcl_tune.analysis.report.sections import tasks
from arcl_tune.analysis.report.style import MEASURED, MUTED, PALETTE
from arcl_tune.analysis.study_stats import MAIN_METRICS, StudyStats
from arcl_tune.analysis.words import SPLIT_NAMES, cell_name, listed, percent
from arcl_tune.config.keys import Values
from arcl_tune.metrics import metric_of
from arcl_tune.study.store.snapshot import Snapshot, Trial

_MOST_PROTOCOLS = 4
_MOST_IN_A_LEGEND = 12
_LETTERS = 38  # in a line of a row's label


@dataclass(frozen=True)
class Group:
    """The finished rows of one protocol, with each training once."""

    claim: ProtocolClaim
    entries: list[Entry]
    studies: list[str]  # all of the report's, so that each keeps its colour and marker
    labels: Mapping[int, str]  # of all the report's rows, by number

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

    @property
    def split(self) -> str:
        return SPLIT_NAMES[self.claim.protocol.split]

    def mark(self, entry: Entry) -> dict[str, Any]:
        """The look of a row's mark, which is that of its study."""
        look = style.look(self.studies.index(entry.study), is_line=False)
        return look | {"mfc": "white"} if entry.is_optimistic else look


def blocks(answer: CrossStudyAnswer, studies: Studies, entries: list[Entry]) -> Iterator[Block]:
    groups, labels = [], {entry.number: _label(studies, entry) for entry in entries}
    for claim in answer.protocols:
        rows = (e for e in entries if e.is_finished and e.protocol == claim.protocol)
        if distinct := {entry.trainings: entry for entry in reversed(list(rows))}:
            in_order = sorted(distinct.values(), key=lambda entry: entry.number)
            groups.append(Group(claim, in_order, list(studies), labels))
    shown = sorted(groups, key=lambda group: -len(group.claim.studies))[:_MOST_PROTOCOLS]
    if len(shown) < len(groups):
        numbers = listed([str(group.claim.number) for group in shown])
        yield f"Of the {len(answer.protocols)} protocols, only {numbers} have figures."
    for group in shown:
        split, number = group.split, group.claim.number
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
        yield Plot("pareto", caption, (style.WIDTH, 3.2), partial(_draw_front, group))
        names = {e: wrapped(group.labels[e.number], _LETTERS) for e in group.best(MOST_ROWS)}
        rows = group.best(min(MOST_ROWS, style.lines_on_a_page(list(names.values()))))
        caption = f"The mean scores of {which(rows)}. {bars}"
        labels = [names[entry] for entry in rows]
        size = style.line_inches(labels, len(group.metrics))
        yield Plot("scores", caption, size, partial(_draw_scores, group, rows, labels))
    gaps = [gap for gap in answer.comparisons if gap.protocol == group.claim.number]
    if drawn := gaps[:MOST_PAIRS]:
        sides = ((group.labels[gap.row], f"vs {group.labels[gap.against]}") for gap in drawn)
        labels = ["\n".join(wrapped(side, _LETTERS) for side in pair) for pair in sides]
        room = style.lines_on_a_page(labels)
        drawn, labels = drawn[:room], labels[:room]
        caption = f"The first row minus the second, with {percent(answer.confidence)} intervals."
        if drawn != gaps:
            caption += f" These are the first {len(drawn)} of {len(gaps):,} comparisons."
        size = style.line_inches(labels, len(group.metrics))
        yield Plot("differences", caption, size, partial(_draw_gaps, group, drawn, labels))
    rows = group.best(len(PALETTE))
    sweep = _as_a_sweep(studies, group, rows)
    yield tasks.curves_plot(sweep, sweep.trials, which(rows))


def _label(studies: Studies, entry: Entry) -> str:
    spec = studies[entry.study].study.spec
    is_plain = entry.cell == cell_name(spec, entry.trial)
    cell = cell_label(spec, entry.trial).printed if is_plain else entry.cell
    return f"{entry.number}. {entry.study}: {cell}"


def _as_a_sweep(studies: Studies, group: Group, entries: list[Entry]) -> StudyStats:
    """The rows as the variants of one sweep, so that a sweep's figure can show them."""
    trials = []
    for entry in entries:
        name = group.labels[entry.number]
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
    is_few, handles, numbered = len(group.entries) <= MOST_ROWS, {}, {}
    for entry in group.entries:
        (x, y), mark = (spread_of(entry.trial, metric) for metric in metrics), group.mark(entry)
        if is_few:
            bars = {"color": mark["color"], "linewidth": 0.6, "alpha": 0.5}
            axes.errorbar(x.mean, y.mean, y.sd, x.sd, fmt="none", **bars)
        (dot,) = axes.plot(x.mean, y.mean, ms=4.5 if is_few else 3, **mark)
        has_room = len(group.entries) <= _MOST_IN_A_LEGEND
        handles[group.labels[entry.number] if has_room else entry.study] = dot
        if is_few or any(entry.trial is trial for trial in front):
            numbered[str(entry.number)] = x.mean, y.mean
    clean, robust = (f"{group.split} {style.metric_label(metric)}" for metric in metrics)
    axes.set(xlabel=clean, ylabel=robust)
    legend_below(figure, handles)
    label_points(axes, numbered, figure)


def _draw_scores(group: Group, entries: list[Entry], labels: list[str], figure: Figure) -> None:
    row = style.line_panels(figure, labels, group.metrics, f"{group.split} score (%)")
    for axes, metric in zip(row, group.metrics, strict=True):
        for place, entry in enumerate(entries):
            if metric in entry.trial.means:
                score = spread_of(entry.trial, metric)
                axes.errorbar(score.mean, place, None, score.sd, **group.mark(entry))


def _draw_gaps(group: Group, gaps: list[GapClaim], labels: list[str], figure: Figure) -> None:
    row = style.line_panels(figure, labels, group.metrics, f"{group.split} gap (points)")
    for axes, metric in zip(row, group.metrics, strict=True):
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for place, gap in enumerate(gaps):
            if found := gap.by_metric.get(metric):
                axes.errorbar(found.mean, place, None, found.margin, "o", color=MEASURED)
