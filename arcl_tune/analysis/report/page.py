"""Write a study's report: the list of its sections, and the files that they become."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from arcl_tune.analysis.answer import answer_of
from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.report import formats, style
from arcl_tune.analysis.report.blocks import Block, Folded, Plot, Table
from arcl_tune.analysis.report.sections import (
    answer,
    budgets,
    cells,
    contrasts,
    diagnostics,
    health,
    importance,
    knobs,
    methods,
    pairs,
    provenance,
    tasks,
    trials,
    tuning,
    variant_details,
    variants,
    verdicts,
)
from arcl_tune.analysis.study_stats import StudyStats
from arcl_tune.study.store.files import write_atomically
from arcl_tune.study.store.folder import StudyFolder

ROWS_SHOWN = 60
_DOTS_PER_INCH = 150
_OWN_FILES = ".files"

Sections = dict[str, Iterable[Block | Folded]]


def write_report(folder: StudyFolder, target: Path) -> Path:
    """Write the page, its figures and tables, and answer.json to `target`. Returns the page."""
    stats = StudyStats.of(folder, folder.snapshot())
    claims = answer_of(stats)
    sections = _sections(folder, stats, claims)
    files = {"answer.json": claims.model_dump_json(indent=1).encode()}
    images = {}
    for block in _unfolded(block for blocks in sections.values() for block in blocks):
        if isinstance(block, Table):
            for suffix, text in formats.as_files(block).items():
                files[f"tables/{block.name}.{suffix}"] = text.encode()
        elif isinstance(block, Plot):
            files |= {f"figures/{block.name}.{kind}": data for kind, data in _render(block).items()}
            images[block.name] = base64.b64encode(files[f"figures/{block.name}.png"]).decode()
    page = formats.TEMPLATES.get_template("page.html").render(
        study=stats.snapshot.study, sections=sections, images=images, rows_shown=ROWS_SHOWN
    )
    _replace_files(target, files | {"index.html": page.encode()})
    return target / "index.html"


def _sections(
    folder: StudyFolder, stats: StudyStats, claims: Answer
) -> dict[str, list[Block | Folded]]:
    """The blocks of each section, by title, in the order of the page. It omits empty sections."""
    findings = _of_variants if stats.variants else _of_methods if claims.methods else _of_one_study
    sections: Sections = {
        **findings(stats, claims),
        "Attacks on a part of the images": cells.partial_attacks(stats),
        "Task by task": tasks.blocks(stats),
        "Diagnostics": diagnostics.blocks(folder, stats.snapshot),
        "Health": health.blocks(stats),
        "Provenance": provenance.blocks(stats),
    }
    return {title: blocks for title, found in sections.items() if (blocks := list(found))}


def _of_one_study(stats: StudyStats, claims: Answer) -> Sections:
    return {
        "The answer": answer.paragraphs(claims),
        "Scores": cells.blocks(stats),
        "Comparisons": contrasts.blocks(stats),
        "The effect of each setting": knobs.blocks(stats),
        "The tests behind the answer": verdicts.blocks(claims),
        "Pairs of settings": pairs.blocks(stats),
        "Importance": importance.blocks(stats, claims),
        "Trials" if stats.is_search else "Clean against robust": trials.blocks(stats, claims),
    }


def _of_variants(stats: StudyStats, claims: Answer) -> Sections:
    budget = " ".join(budgets.sentences(claims.tuning))
    sections: Sections = {
        "The answer": [*variants.blocks(stats), *answer.paragraphs(claims)],
        "Tuning": [budget, *tuning.blocks(stats.snapshot)] if stats.finished else [],
        "Clean against robust": trials.front(stats),
    }
    for name, part in stats.variants.items():
        own, found = stats.spec.variants[name], claims.variants[name]
        sections[f"Variant: {name}"] = variant_details.blocks(name, own, part, found)
    return sections


def _of_methods(stats: StudyStats, claims: Answer) -> Sections:
    main, *differences = methods.blocks(claims.methods)
    return {
        "The answer": [main, *answer.paragraphs(claims)],
        "Differences between the methods": differences,
        "Tuning": tuning.blocks(stats.snapshot),
        "Scores": cells.blocks(stats),
        "Clean against robust": trials.front(stats),
    }


def _unfolded(blocks: Iterable[Block | Folded]) -> Iterator[Block]:
    for block in blocks:
        yield from block.blocks if isinstance(block, Folded) else [block]


def _render(plot: Plot) -> dict[str, bytes]:
    # From the defaults, since a user's matplotlibrc may hand every label to LaTeX.
    with matplotlib.style.context(["default", style.RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=plot.inches, dpi=_DOTS_PER_INCH, layout="constrained")
        plot.draw(figure)
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png")
        figure.set_layout_engine("none")  # laid out once is enough
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """Write the files, and remove those that only an earlier report wrote. A user's files stay."""
    listing = folder / _OWN_FILES
    earlier = set(listing.read_text().split()) if listing.exists() else set()
    for path in (*folder.glob("figures/*"), *folder.glob("tables/*")):
        if path.relative_to(folder).as_posix() in earlier - files.keys():
            path.unlink()
    for name, content in {_OWN_FILES: "\n".join(files).encode(), **files}.items():
        write_atomically(folder / name, content)
