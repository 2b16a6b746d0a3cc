"""The whole report of a study, from its records alone."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from arcl_tune.analysis.evidence import Evidence
from arcl_tune.analysis.report.sections import (
    answer,
    cells,
    diagnostics,
    health,
    importance,
    knobs,
    pairs,
    provenance,
    tasks,
    trials,
)
from arcl_tune.analysis.report.words import SPLIT_NAMES, counted
from arcl_tune.analysis.report.writer import write_page
from arcl_tune.errors import InputError
from arcl_tune.study.folder import StudyFolder, studies_in
from arcl_tune.study.snapshot import Snapshot


def write_report(folder: StudyFolder, target: Path) -> Path:
    snapshot = folder.snapshot()
    evidence = Evidence(snapshot, list(_confirmations(folder, snapshot.study.id)))
    results = (answer, cells, knobs, pairs, importance, trials, tasks)
    sections = [part.section(evidence) for part in results]
    sections += [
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
    return write_page(target, spec.name, subtitle, sections)


def _confirmations(folder: StudyFolder, study_id: str) -> Iterator[Snapshot]:
    for file in studies_in(folder.path.parent):
        with contextlib.suppress(
            InputError, OSError
        ):  # a damaged neighbour is not this one's fault
            neighbour = StudyFolder(file.parent)
            if neighbour.read_study().spec.confirms == study_id:
                yield neighbour.snapshot()
