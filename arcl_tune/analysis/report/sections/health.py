"""The Health section: the status of the runs, and what went wrong or may have."""

from collections.abc import Iterator
from typing import get_args

from arcl_tune.analysis import health
from arcl_tune.analysis.report.blocks import Block, Table, TableRows
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.analysis.words import listed
from arcl_tune.study.store.records import Status
from arcl_tune.study.store.snapshot import Snapshot
from arcl_tune.text import counted

_STATUSES = get_args(Status)
_MOST_NOTES = 5


def blocks(stats: StudyStats) -> Iterator[Block]:
    snapshot, counts = stats.snapshot, stats.snapshot.counts
    findings = health.findings_of(snapshot)
    yield statuses(snapshot)
    yield from _warnings(findings)
    yield from _notes(snapshot)
    for knob in stats.knobs if stats.ranked else ():
        if edge := knob.edge_of(stats.ranked[0]):
            yield f"The best trial's {knob.key} is at the {edge} edge of its range."
    started = [run for _, run in snapshot.runs if run.started_at]
    # Where the runs have recorded their code, a commit may differ in nothing that they load.
    compared = ("version.",) if all(run.code for run in started) else ("version.", "commit")
    for name, values in health.code_versions([run for _, run in snapshot.runs]).items():
        if len(values) > 1 and name.startswith(compared):
            yield f"The runs used different code ({name} {listed(values)}), which can cause a gap."
    rows: TableRows = [
        [kind, trial.number, run.seed, detail] for trial, run, kind, detail in findings
    ]
    rows.sort(key=lambda row: (row[0] not in _STATUSES, str(row[0])))
    if rows:
        columns = ["finding", "trial", "seed", "detail"]
        yield Table("health", "Each finding, and the run in which it was found.", columns, rows)
    elif counts["finished"]:
        yield "No run with a buffer collapsed to the last task or lost a class from its buffer."


def statuses(snapshot: Snapshot) -> str:
    counts = listed([f"{snapshot.counts[status]:,} {status}" for status in _STATUSES])
    return f"The study has {counted(snapshot.planned_runs, 'run')}: {counts}."


def errors(snapshot: Snapshot) -> Iterator[str]:
    """The warnings about runs that failed or diverged."""
    return _warnings([each for each in health.findings_of(snapshot) if each.kind in _STATUSES])


def _notes(snapshot: Snapshot) -> Iterator[str]:
    """A paragraph for each of the commonest notes on how the runs were trained."""
    having: dict[str, list[str]] = {}
    for trial, run in snapshot.distinct_runs:
        for note in dict.fromkeys(run.notes):
            having.setdefault(note, []).append(f"trial {trial.number} on seed {run.seed}")
    for note in sorted(having, key=lambda note: -len(having[note]))[:_MOST_NOTES]:
        first, *others = having[note]
        more = f", and {counted(len(others), 'other run')}" if others else ""
        yield f"A note on {first}{more}: {note.removesuffix('.')}."
    if (hidden := len(having) - _MOST_NOTES) > 0:
        yield f"'arcl-tune export' lists these and {counted(hidden, 'other note')}."


def _warnings(findings: list[health.Finding]) -> Iterator[str]:
    """A paragraph for each kind of finding, with its first case, since the page folds the table."""
    for kind, count in sorted(health.runs_by_finding(findings).items()):
        trial, run, _, detail = next(each for each in findings if each.kind == kind)
        which = "The first of them is" if count > 1 else "That is"
        yield (
            f"The checks found “{kind}” in {counted(count, 'run')}. "
            f"{which} trial {trial.number} on seed {run.seed}: {detail.removesuffix('.')}."
        )
