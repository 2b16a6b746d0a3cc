"""Turn a report's sections into files, and write them in place of an earlier report's."""

import base64
import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from pydantic import BaseModel

from arcl_tune.analysis.report import formats, lettering, style
from arcl_tune.analysis.report.basis import BASIS, OWN_FILES, earlier_files
from arcl_tune.analysis.report.blocks import Plot, Table
from arcl_tune.analysis.report.definitions import defined_in
from arcl_tune.analysis.report.layout import Page, unfolded
from arcl_tune.study.store.files import write_atomically

ROWS_SHOWN = 60
_DOTS_PER_INCH = 220


def report_files(
    template: str, sections: Page, claims: BaseModel, **context: Any
) -> dict[str, bytes]:
    """The page, its figures and tables, and answer.json, by their paths in the report's folder."""
    files = {"answer.json": claims.model_dump_json(indent=1).encode()}
    images = {}
    for block in unfolded(sections):
        if isinstance(block, Table):
            for suffix, text in formats.as_files(block).items():
                files[f"tables/{block.name}.{suffix}"] = text.encode()
        elif isinstance(block, Plot):
            files |= {f"figures/{block.name}.{kind}": data for kind, data in _render(block).items()}
            images[block.name] = base64.b64encode(files[f"figures/{block.name}.png"]).decode()
    script = formats.TEMPLATES.get_template("page.js").render()
    page = formats.TEMPLATES.get_template(template).render(
        sections=sections,
        images=images,
        rows_shown=ROWS_SHOWN,
        column=style.COLUMN,
        defined_in=defined_in,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )
    return files | {"index.html": page.encode()}


@contextmanager
def drawn(plot: Plot) -> Iterator[Figure]:
    """The plot's figure, laid out. The report's style holds until the block ends."""
    # From the defaults, since a user's matplotlibrc may hand every label to LaTeX.
    with matplotlib.style.context(["default", style.RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=plot.inches, dpi=_DOTS_PER_INCH, layout="constrained")
        FigureCanvasAgg(figure)  # whose one renderer measures all the text
        plot.draw(figure)
        lettering.lay_out(figure)
        figure.set_layout_engine(None)  # or each file would be laid out again
        yield figure


def _render(plot: Plot) -> dict[str, bytes]:
    png, pdf = io.BytesIO(), io.BytesIO()
    with drawn(plot) as figure:
        figure.savefig(png, format="png")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


def replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """Write the files, and remove those that only an earlier report wrote. A user's files stay."""
    earlier = earlier_files(folder)
    if BASIS in earlier:  # a report without it counts as unfinished
        (folder / BASIS).unlink(missing_ok=True)
    for path in (*folder.glob("figures/*"), *folder.glob("tables/*")):
        if path.relative_to(folder).as_posix() in earlier - files.keys():
            path.unlink()
    for name, content in {OWN_FILES: "\n".join(files).encode(), **files}.items():
        write_atomically(folder / name, content)
