"""A study's summary as HTML for a notebook: its state, and its report's answer and main table."""

from arcl_tune.analysis.answer import shared_answer
from arcl_tune.analysis.report import formats, layout, page
from arcl_tune.analysis.report.sections import health
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.snapshot import Snapshot

_ROWS_SHOWN = 20


def summary_html(folder: StudyFolder, snapshot: Snapshot, is_running: bool) -> str:
    stats = StudyStats.of(folder, snapshot)
    return formats.TEMPLATES.get_template("notebook.html").render(
        name=snapshot.study.spec.name,
        state="complete" if snapshot.is_complete else "running" if is_running else "stopped",
        runs=health.statuses(snapshot),
        errors=list(health.errors(snapshot)),
        blocks=layout.answer_in_order(page.answer_blocks(stats, shared_answer(stats)), None),
        folder=folder.path,
        rows_shown=_ROWS_SHOWN,
    )
