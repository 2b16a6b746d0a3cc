"""The whole report of a study, from its records alone."""

from pathlib import Path

from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.report.sections import (
    answer,
    attacks,
    cells,
    contrasts,
    diagnostics,
    health,
    importance,
    knobs,
    pairs,
    provenance,
    tasks,
    trials,
    verdicts,
)
from arcl_tune.analysis.report.words import SPLIT_NAMES, counted
from arcl_tune.analysis.report.writer import write_page
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.study.store.folder import StudyFolder


def write_report(folder: StudyFolder, target: Path) -> Path:
    snapshot = folder.snapshot()
    evidence = StudyStats.of(folder, snapshot)
    claims = answer_of(evidence)
    sections = [
        answer.section(claims),
        cells.section(evidence),
        contrasts.section(evidence),
        knobs.section(evidence),
        verdicts.section(claims),
        pairs.section(evidence),
        importance.section(evidence, claims),
        trials.section(evidence, claims),
        attacks.section(evidence),
        tasks.section(evidence),
        diagnostics.section(folder, snapshot),
        health.section(evidence),
        provenance.section(evidence),
    ]
    spec = evidence.spec
    subtitle = (
        f"arcl-tune {spec.kind}: {counted(snapshot.study.trial_count, 'trial')} × "
        f"{counted(len(spec.seeds), 'seed')} on the preset {spec.preset}, scored on the "
        f"{SPLIT_NAMES[spec.split]} split. ± is the standard deviation over seeds."
    )
    return write_page(target, spec.name, subtitle, sections, claims)
