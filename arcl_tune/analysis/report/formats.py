"""The templates, and a table as LaTeX, Markdown and CSV."""

import re
import unicodedata
from dataclasses import asdict, is_dataclass

import jinja2
import pandas as pd

from arcl_tune.analysis.estimates import Interval, Spread
from arcl_tune.analysis.report.blocks import Table, cell_text
from arcl_tune.analysis.report.page_width import fitted
from arcl_tune.analysis.rows import not_a_formula
from arcl_tune.analysis.words import SPLIT_NAMES
from arcl_tune.text import counted

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in '[]*"'},  # after a row's end, [ and * would be options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "∞": r"$\infty$",
    "×": r"$\times$",
    "−": "$-$",
    "-": "-{}",  # or two would become a dash
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _latex_text(text: str) -> str:
    def escaped(sign: str) -> str:
        if sign in _GREEK:  # pdfLaTeX has these in mathematics only
            name = unicodedata.name(sign).split()[-1].replace("LAMDA", "LAMBDA")
            return f"$\\{name.lower() if sign.islower() else name.title()}$"
        return _LATEX.get(sign, sign)

    return "".join(map(escaped, " ".join(text.split())))


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("arcl_tune.analysis.report"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"cell": cell_text, "latex": _latex_text, "markdown": _markdown_text}
TEMPLATES.globals |= {"counted": counted, "split_names": SPLIT_NAMES}


def as_files(table: Table) -> dict[str, str]:
    """The text of each of a table's files, by suffix."""
    marked_up = {s: TEMPLATES.get_template(f"table.{s}").render(table=table) for s in ("tex", "md")}
    if table.fits_page:
        template = TEMPLATES.get_template("fitted_table.tex")
        marked_up["tex"] = template.render(table=table, layout=fitted(table))
    return marked_up | {"csv": _csv(table)}


def _csv(table: Table) -> str:
    """The table unrounded, with a column for each part of an estimate."""
    parts = []
    for index, heading in enumerate(table.columns):
        cells = [row[index] for row in table.rows]
        if any(map(is_dataclass, cells)):
            estimates = [asdict(c) if isinstance(c, Spread | Interval) else {} for c in cells]
            parts.append(pd.DataFrame(estimates).add_prefix(f"{heading} "))
        else:
            parts.append(pd.DataFrame({heading: list(map(not_a_formula, cells))}, dtype=object))
    frame = pd.concat(parts, axis="columns").rename(columns=not_a_formula)
    return frame.to_csv(index=False, lineterminator="\n")
