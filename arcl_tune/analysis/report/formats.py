"""The templates, and a table as LaTeX, Markdown and CSV."""

import re
from dataclasses import asdict, is_dataclass

import jinja2
import pandas as pd

from arcl_tune.analysis.estimates import Interval, Spread
from arcl_tune.analysis.report.blocks import Best, Table, printed
from arcl_tune.analysis.report.latex.source import latex_files
from arcl_tune.analysis.rows import not_a_formula
from arcl_tune.analysis.words import SPLIT_NAMES
from arcl_tune.text import counted


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("arcl_tune.analysis.report"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"cell": printed, "markdown": _markdown_text}
TEMPLATES.tests |= {"best": lambda value: isinstance(value, Best)}
TEMPLATES.globals |= {"counted": counted, "split_names": SPLIT_NAMES}


def as_files(table: Table) -> dict[str, str]:
    """The text of each of a table's files, by suffix."""
    markdown = TEMPLATES.get_template("table.md").render(table=table)
    return latex_files(table) | {"md": markdown, "csv": _csv(table)}


def _csv(table: Table) -> str:
    """The table unrounded, with a column for each part of an estimate."""
    parts = []
    if table.titles:
        titles = pd.Series(table.titles).reindex(range(len(table.rows))).ffill()
        parts.append(pd.DataFrame({"block": titles.map(not_a_formula)}))
    for index, heading in enumerate(table.columns):
        cells = [row[index] for row in table.rows]
        if any(map(is_dataclass, cells)):
            estimates = [asdict(c) if isinstance(c, Spread | Interval) else {} for c in cells]
            parts.append(pd.DataFrame(estimates).add_prefix(f"{heading} "))
        else:
            parts.append(pd.DataFrame({heading: list(map(not_a_formula, cells))}, dtype=object))
    frame = pd.concat(parts, axis="columns").rename(columns=not_a_formula)
    return frame.to_csv(index=False, lineterminator="\n")
