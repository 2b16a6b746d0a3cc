"""Sections to files."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from arcl_tune.analysis.claims import Answer
from arcl_tune.analysis.report import formats, style
from arcl_tune.analysis.report.blocks import PageSection, Plot, Table
from arcl_tune.study.store.files import locked, replacing

ROWS_SHOWN = 60
_DOTS_PER_INCH = 150
_OWN_FILES = ".files"


def write_page(
    folder: Path, title: str, subtitle: str, sections: Sequence[PageSection], answer: Answer
) -> Path:
    sections = [section for section in sections if section.blocks]
    files = {"answer.json": answer.model_dump_json(indent=1).encode()}
    images = {}
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table):
            for suffix, text in formats.as_files(block).items():
                files[f"tables/{block.name}.{suffix}"] = text.encode()
        elif isinstance(block, Plot):
            files |= {f"figures/{block.name}.{kind}": data for kind, data in _render(block).items()}
            images[block.name] = base64.b64encode(files[f"figures/{block.name}.png"]).decode()
    page = formats.TEMPLATES.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        images=images,
        text_columns=formats.text_columns,
        rows_shown=ROWS_SHOWN,
    )
    _replace_files(folder, files | {"index.html": page.encode()})
    return folder / "index.html"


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
    """What an earlier report wrote and this one does not is removed. A user's own files stay."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock"):
        listing = folder / _OWN_FILES
        earlier = set(listing.read_text().split()) if listing.exists() else set()
        for path in (*folder.glob("figures/*"), *folder.glob("tables/*")):
            if path.relative_to(folder).as_posix() in earlier - files.keys():
                path.unlink()
        for name, content in {_OWN_FILES: "\n".join(files).encode(), **files}.items():
            with replacing(folder / name) as file:
                file.write(content)
