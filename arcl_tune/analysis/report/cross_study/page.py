"""Write a report on several studies: the list of its sections."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from arcl_tune.analysis.cross_study.answer import cross_study_answer
from arcl_tune.analysis.cross_study.entries import Studies, entries_of
from arcl_tune.analysis.report.basis import earlier_files
from arcl_tune.analysis.report.cross_study import answer, figures, gaps, scores, sources
from arcl_tune.analysis.report.layout import ANSWER, Sections, arranged
from arcl_tune.analysis.report.writer import replace_files, report_files
from arcl_tune.analysis.words import listed
from arcl_tune.errors import InputError


def write_cross_study_report(studies: Studies, target: Path, metrics: Sequence[str] = ()) -> Path:
    """Write the page, its figures and tables, and answer.json to `target`. Returns the page."""
    entries = entries_of(studies)
    claims = cross_study_answer(studies, entries)
    sections: Sections = {
        ANSWER: [*answer.paragraphs(claims), *scores.main(claims, studies, entries, metrics)],
        "Scores": scores.blocks(claims, entries),
        "Figures": figures.blocks(claims, studies, entries),
        "Comparisons": gaps.blocks(claims),
        "Studies and protocols": sources.overview(claims),
        "Health": sources.health_blocks(studies),
        "Provenance": sources.provenance_blocks(studies),
    }
    page = arranged(sections, ["scores*", "task_by_task*"])
    heading = listed(list(studies), most=8)
    files = report_files("cross_study.html", page, claims, heading=heading, count=len(studies))
    _refuse_to_overwrite(target, files)
    replace_files(target, files)
    return target / "index.html"


def _refuse_to_overwrite(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder in which the report would replace a file that no report wrote."""
    earlier = earlier_files(folder)
    if taken := [name for name in names if name not in earlier and (folder / name).exists()]:
        raise InputError(
            f"--out: the report would overwrite {listed(taken, most=3)} in {folder}, which no "
            "report wrote; choose another folder"
        )
