"""What went wrong, or may have."""

from collections.abc import Iterator

from arcl_tune.analysis import health
from arcl_tune.analysis.report.blocks import PageSection, Table, TableValue
from arcl_tune.analysis.report.words import counted, listed
from arcl_tune.analysis.study_stats import StudyStats

_STATUSES = ("finished", "pruned", "diverged", "failed", "unfinished")


def section(evidence: StudyStats) -> PageSection:
    snapshot = evidence.snapshot
    counts = snapshot.counts
    statuses = listed([f"{counts[s]:,} {s}" for s in _STATUSES])
    rows: list[list[TableValue]] = [
        [kind, trial.number, run.seed, detail]
        for trial, run in snapshot.distinct_runs
        for kind, detail in health.run_findings(run)
    ]
    rows.sort(key=lambda row: (row[0] not in _STATUSES, str(row[0])))
    runs_by_kind = health.runs_by_finding(run for _, run in snapshot.distinct_runs)
    notes = [
        f"{k.capitalize()}: {counted(n, 'run')}."
        for k, n in sorted(runs_by_kind.items())
        if k not in _STATUSES
    ]
    blocks: list[str | Table] = [f"Of {counted(snapshot.planned_runs, 'run')}: {statuses}."]
    blocks += [" ".join(notes)] if notes else []
    blocks += _study_findings(evidence)
    if rows:
        blocks.append(
            Table("health", "Each finding.", ["finding", "trial", "seed", "detail"], rows)
        )
    elif counts["finished"]:
        blocks.append("No run with a buffer collapsed to the last task, or lost a class from it.")
    return PageSection("Health", blocks)


def _study_findings(evidence: StudyStats) -> Iterator[str]:
    for knob in evidence.knobs if evidence.ranked else ():
        if edge := health.edge_of(knob, evidence.ranked[0]):
            yield f"The best trial's {knob.key} is at the {edge} edge of its range."
    versions = health.code_versions([run for _, run in evidence.snapshot.runs])
    for name, values in versions.items():
        if len(values) > 1 and (name == "commit" or name.startswith("version.")):
            yield f"Different code made the runs, and may explain a gap: {name} {listed(values)}."
