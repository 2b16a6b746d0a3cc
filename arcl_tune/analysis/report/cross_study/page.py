"""Write a report on several studies: the list of its sections."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path

from arcl_tune.analysis.cross_study.answer import cross_study_answer
from arcl_tune.analysis.cross_study.entries import Studies, entries_of
from arcl_tune.analysis.report import formats
from arcl_tune.analysis.report.blocks import Block, Plot, Table
from arcl_tune.analysis.report.cross_study import answer, figures, gaps, scores, sources
from arcl_tune.analysis.report.page import _OWN_FILES, ROWS_SHOWN, _render, _replace_files
from arcl_tune.analysis.words import listed
from arcl_tune.errors import InputError


def write_cross_study_report(studies: Studies, target: Path) -> Path:
    """Write the page, its figures and tables, and answer.json to `target`. Returns the page."""
    entries = entries_of(studies)
    claims = cross_study_answer(studies, entries)
    sections: dict[str, Iterable[Block]] = {
        "The answer": answer.paragraphs(claims),
        "Scores": scores.blocks(claims, entries),
        "Figures": figures.blocks(claims, studies, entries),
        "Comparisons": gaps.blocks(claims),
        "Studies and protocols": sources.overview(claims),
        "Health": sources.health_blocks(studies),
        "Provenance": sources.provenance_blocks(studies),
    }
    opening = (
        f"This arcl-tune report compares {len(studies)} studies. A row is a cell of a sweep or a "
        "confirmation, or the winner of a search."
    )
    files = _page_files(studies, opening, sections)
    files["answer.json"] = claims.model_dump_json(indent=1).encode()
    _refuse_to_overwrite(target, files)
    _replace_files(target, files)
    return target / "index.html"


def _refuse_to_overwrite(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder in which the report would replace a file that no report wrote."""
    listing = folder / _OWN_FILES
    earlier = listing.read_text().split() if listing.exists() else []
    if taken := [name for name in names if name not in earlier and (folder / name).exists()]:
        raise InputError(
            f"--out: the report would overwrite {listed(taken, most=3)} in {folder}, which no "
            "report wrote; choose another folder"
        )


def _page_files(
    studies: Studies, opening: str, sections: dict[str, Iterable[Block]]
) -> dict[str, bytes]:
    """The page under a heading of its own, and the files of its figures and tables."""
    shown = {title: blocks for title, found in sections.items() if (blocks := list(found))}
    every = [block for blocks in shown.values() for block in blocks]
    files, images = dict[str, bytes](), {}
    for table in (block for block in every if isinstance(block, Table)):
        files |= {
            f"tables/{table.name}.{k}": v.encode() for k, v in formats.as_files(table).items()
        }
    for plot in (block for block in every if isinstance(block, Plot)):
        drawn = _render(plot)
        files |= {f"figures/{plot.name}.{kind}": data for kind, data in drawn.items()}
        images[plot.name] = base64.b64encode(drawn["png"]).decode()
    first = next(iter(studies.values())).study
    spec = first.spec.model_copy(update={"name": listed(list(studies), most=8)})
    page = formats.TEMPLATES.get_template("page.html").render(
        study=first.model_copy(update={"spec": spec}),
        sections=shown,
        images=images,
        rows_shown=ROWS_SHOWN,
    )
    page = re.sub("(?s)(?<=<p class=.aside.>).*?(?=FAA is the)", f"{opening} ", page, count=1)
    return files | {"index.html": page.encode()}
